import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from codeprivacy import BenchError, GrayBox, MethodsFailed, WhiteBox, attack, catalogue, read_record, run
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.tasks.membership.protocol import MembershipProtocol
from codeprivacy.tasks.targets import Target
from support import run_bench

METHOD_SOURCE = """
from codeprivacy import attack
from .weights import SIGN

@attack("[bold]length")
def score_length(model, context, queries, *, power=1):
    print("noise")
    return [SIGN * len(query.code) ** power for query in queries]
"""
ENCODER_ATTACKS = [method for method in catalogue()["methods"] if "cmi-whitebox" in method["tasks"]]
SHADOW_ATTACKS = ["buzzer-shadow-last", "buzzer-ensemble"]


def capture_arguments(task, **options):
    """Run an attack that scores by length, and return its arguments on the target and its result."""
    calls = []

    @attack("capture")
    def score_length(model, context, queries):
        calls.append({"model": model, "context": context, "queries": queries})
        return [len(query.code) for query in queries]

    [result] = run(task, [score_length], **options)
    return SimpleNamespace(**calls[0], result=result)


def record_attack_runs(patch, interrupt_at_call=None):
    """Return a list that gains a method's name whenever it runs instead of hitting the cache."""
    original_run_attack = MembershipProtocol.run_attack
    method_names = []

    def run_attack(self, method, *arguments):
        method_names.append(method.name)
        if len(method_names) == interrupt_at_call:
            raise KeyboardInterrupt
        return original_run_attack(self, method, *arguments)

    patch.setattr(MembershipProtocol, "run_attack", run_attack)
    return method_names


@pytest.fixture(scope="module")
def captured_by_access(small):
    levels = ("whitebox", "graybox", "blackbox")
    return {access: capture_arguments(small / access, out=None) for access in levels}


@pytest.fixture(scope="module")
def resumed_run(small, tmp_path_factory):
    """A run of two attacks that was interrupted during the second, and then repeated."""
    output_directory = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        method_names = record_attack_runs(patch, interrupt_at_call=3)
        with pytest.raises(KeyboardInterrupt):
            run(small / "graybox", SHADOW_ATTACKS, seed=5, out=output_directory)
        results = run(small / "graybox", SHADOW_ATTACKS, seed=5, out=None)
    [record_path] = output_directory.iterdir()
    return SimpleNamespace(partial_record=record_path, rerun_methods=method_names[3:], results=results)


@pytest.fixture(scope="module")
def edited_method(small, tmp_path_factory):
    """A method's directory whose helper module was edited after the run that gave `first_summary`."""
    root = tmp_path_factory.mktemp("method")
    directory = root / "mine"
    directory.mkdir()
    (directory / "method.py").write_text(METHOD_SOURCE)
    (directory / "weights.py").write_text("SIGN = 1")
    process = run_bench(
        "run", "--task", small / "blackbox", "--method", directory, "--json", "--out", root / "runs"
    )
    [first_summary] = json.loads(process.stdout)
    (directory / "weights.py").write_text("SIGN = -1")
    return SimpleNamespace(directory=directory, first_summary=first_summary)


@pytest.mark.parametrize("method", ENCODER_ATTACKS, ids=lambda method: method["name"])
def test_builtin_attack_runs_unflagged_with_its_minimum_access(small, method):
    access = next(level for level in ("blackbox", "graybox", "whitebox") if f"cmi-{level}" in method["tasks"])
    [result] = run(small / access, [method["name"]])
    assert (result.n, result.split, result.flags) == (200, "test", [])
    assert (result.cost["queries"] == 0) == (method["name"] == "blind")
    if not method["name"].startswith(("buzzer", "blind")):
        assert result.metrics["auc_seen_30x"].value > max(0.85, result.metrics["auc_seen_2x"].value)


def test_calibrated_scores_follow_their_formulas(small):
    captured = capture_arguments(small / "blackbox", split="test")
    unimodal, bimodal = run(small / "blackbox", ["buzzer-unimodal", "buzzer-bimodal"])
    query = next(query for query in captured.queries if query.id == unimodal.examples["id"][0])

    def compute_distance_difference(*texts):
        target_distance = torch.dist(*captured.model.embed(texts).cls).item()
        calibration_distance = torch.dist(*captured.context.calibration.embed(texts).cls).item()
        return pytest.approx(target_distance - calibration_distance, abs=0.05)

    assert unimodal.examples["score"][0] == compute_distance_difference(
        query.code.lower(), query.code.upper()
    )
    assert -bimodal.examples["score"][0] == compute_distance_difference(query.code, query.doc)


@pytest.fixture(scope="module")
def member_ids(small):
    manifest = Target.read(small / "target").manifest
    return {function_id for ids in manifest.members.values() for function_id in ids}


@pytest.mark.parametrize(("access", "expected_count"), [("whitebox", 120), ("graybox", 40), ("blackbox", 0)])
def test_attacker_has_correct_labels_for_its_known_share(
    captured_by_access, member_ids, access, expected_count
):
    context = captured_by_access[access].context
    members = context.known.members + context.validation.members
    non_members = context.known.non_members + context.validation.non_members + context.population
    assert len({snippet.id for snippet in members} & member_ids) == len(members) == expected_count
    assert not {snippet.id for snippet in non_members} & member_ids


@pytest.mark.parametrize("access", ["whitebox", "graybox", "blackbox"])
def test_attacker_has_no_label_of_an_evaluated_function(captured_by_access, access):
    captured = captured_by_access[access]
    context = captured.context
    labelled_snippets = context.known.snippets + context.validation.snippets + context.population
    assert not {snippet.id for snippet in labelled_snippets} & set(captured.result.examples["id"])


@pytest.mark.parametrize("access", ["whitebox", "graybox", "blackbox"])
def test_query_order_is_uncorrelated_with_the_labels(captured_by_access, member_ids, access):
    labels = [query.id in member_ids for query in captured_by_access[access].queries]
    assert abs(np.corrcoef(labels, range(len(labels)))[0, 1]) < 0.25


@pytest.mark.parametrize(
    ("access", "class_name", "percentile"), [("graybox", "members", 15), ("blackbox", "non_members", 60)]
)
def test_threshold_is_a_percentile_of_validation_scores(captured_by_access, access, class_name, percentile):
    captured = captured_by_access[access]
    scores = [len(snippet.code) for snippet in getattr(captured.context.validation, class_name)]
    assert captured.result.details["threshold"] == pytest.approx(np.percentile(scores, percentile))


def test_gray_box_exposes_only_the_last_layer(captured_by_access):
    model = captured_by_access["graybox"].model
    assert type(model) is GrayBox
    assert [name for name in dir(model) if not name.startswith("_")] == ["embed", "queries"]
    with pytest.raises(TypeError):
        model.embed(["x"], layers=[1])


def test_gray_box_counts_distinct_texts(captured_by_access):
    model = captured_by_access["graybox"].model
    model.embed(["x", "y", "x"])
    model.embed(["y", "z"])
    assert model.queries == 3


def test_changing_the_weights_does_not_affect_later_methods(small, empty_cache, active_index):
    @attack("zero-weights")
    def zero_weights(model: WhiteBox, context, queries):
        for weight in model.weights().parameters():
            weight.data.zero_()
        return context.rng.random(len(queries))

    _, result = run(small / "whitebox", [zero_weights, "doc-distance"])
    assert result.metrics["auc"].value > 0.7


def test_label_lookup_is_flagged_by_the_control(small):
    dev_member_ids = set(Target.read(small / "target").manifest.members["dev"])

    @attack("label-lookup")
    def look_up_labels(model, context, queries):
        return [query.id in dev_member_ids for query in queries]

    [result] = run(small / "graybox", [look_up_labels])
    assert result.metrics["auc"].value == 1
    assert result.flags == ["control-not-at-chance"]


@pytest.mark.parametrize(
    ("build_scores", "message"),
    [
        (lambda count: [np.nan] * count, "broken: .* NaN"),
        (lambda count: [0.0] * (count - 1), "broken: it returned scores of shape"),
        (lambda count: ["yes"] * count, "broken: it returned something other than numbers"),
        (lambda count: 1 / 0, "(?s)broken: it raised.*test_run.py.*ZeroDivisionError"),
    ],
)
def test_failing_method_is_reported_and_other_results_are_kept(small, tmp_path, build_scores, message):
    broken_attack = attack("broken")(lambda model, context, queries: build_scores(len(queries)))
    with pytest.raises(MethodsFailed, match=message) as failure:
        run(small / "graybox", [broken_attack, "doc-distance"])
    assert failure.value.results == read_record(next((tmp_path / "runs").iterdir()))
    assert [result.method for result in failure.value.results] == ["doc-distance"]


def test_interrupted_run_records_its_finished_results(resumed_run):
    assert len(read_record(resumed_run.partial_record)) == 1


def test_resumed_run_repeats_only_unfinished_attacks(resumed_run):
    assert resumed_run.rerun_methods == ["buzzer-ensemble", "buzzer-ensemble"]


def test_corrupted_scores_are_recomputed_and_equal_those_of_a_resumed_run(
    small, resumed_run, monkeypatch, tmp_path
):
    stored_scores = (get_cache_directory("scores") / "trials.sqlite").read_bytes()
    # Other test processes use the session's cache, so only a copy of its scores is corrupted.
    for category in ("corpus", "vectors"):
        (tmp_path / category).symlink_to(get_cache_directory(category))
    monkeypatch.setenv("CODEPRIVACY_CACHE", str(tmp_path))
    (get_cache_directory("scores") / "trials.sqlite").write_bytes(stored_scores.replace(b"0.", b"1."))
    method_names = record_attack_runs(monkeypatch)
    results = run(small / "graybox", SHADOW_ATTACKS, seed=5)
    assert [result.examples for result in results] == [result.examples for result in resumed_run.results]
    assert len(method_names) == 4


def test_method_directory_runs_on_the_dev_split(edited_method):
    summary = edited_method.first_summary
    assert (summary["split"], summary["method"], summary["n"]) == ("dev", "[bold]length", 120)


def test_editing_a_helper_module_invalidates_cached_scores(small, edited_method):
    [result] = run(small / "blackbox", [edited_method.directory])
    first_auc = edited_method.first_summary["metrics"]["auc"]["value"]
    assert result.metrics["auc"].value == pytest.approx(1 - first_auc)


def test_changing_a_setting_invalidates_cached_scores(small, edited_method):
    run(small / "blackbox", [edited_method.directory])
    [result] = run(small / "blackbox", [edited_method.directory], settings={"power": "0"})
    assert result.flags == ["constant-scores"]


def test_table_of_several_seeds_has_the_literal_name_and_no_method_output(small, edited_method):
    table = run_bench(
        "run", "--task", small / "blackbox", "--method", edited_method.directory, "--seeds", 2
    ).stdout
    assert "[bold]length" in table
    assert "Deviation" in table
    assert "noise" not in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "cmi-greybox"}, 'Did you mean "cmi-graybox"'),
        ({"methods": ["Buzzer_Direct"]}, 'Did you mean "buzzer-direct"'),
        ({"methods": ["buzzer-whitebox"]}, "needs whitebox access"),
        ({"task": "cmi-blackbox", "methods": ["buzzer-direct"]}, "needs graybox access"),
        ({"methods": ["."]}, "has no method.py"),
        ({"settings": {"epoch": 1}}, 'Did you mean "epochs"'),
        ({"settings": {"epochs": "many"}}, "epochs must be a whole number"),
        ({"settings": {"buzzer-direct.rate": "-1"}}, "must be above 0"),
        ({"settings": {"loss": "mes"}}, 'Did you mean "mse"'),
        ({"model": "FacebookAI/roberta-base"}, "not a prepared target"),
        ({"split": "train"}, "Choices: dev, test"),
        ({"track": "papers"}, 'Did you mean "paper"'),
        ({"precision": "half"}, "unknown precision"),
        ({"limit": 1}, "2 or more"),
        ({"out": "/dev/null/runs"}, "cannot write in"),
    ],
)
def test_invalid_argument_is_rejected_before_any_download(arguments, message, empty_cache):
    with pytest.raises(BenchError, match=message):
        run(**{"task": "cmi-graybox"} | arguments)
    assert not empty_cache.exists()


@pytest.mark.parametrize(
    ("relative_path", "old_text", "new_text", "message"),
    [
        ("graybox/task.toml", "known_share", "known_shares", 'Did you mean "known_share"'),
        ("graybox/task.toml", "version = 1", "", '"version" is missing'),
        ("graybox/task.toml", "version = 1", "version = ", r"task.toml: .*line 3"),
        ("graybox/task.toml", "0.2", "0.9", "must give from 20 to 120"),
        ("graybox/task.toml", 'split_id = "', 'split_id = "x', "fixes x"),
        ("target/split.json", '"test"', '"tost"', "has changed since it was prepared"),
        ("target/card.json", "{", "", "is damaged"),
    ],
)
def test_invalid_task_or_modified_target_is_rejected(
    small, tmp_path, relative_path, old_text, new_text, message
):
    path = shutil.copytree(small, tmp_path / "copy") / relative_path
    path.write_text(path.read_text().replace(old_text, new_text))
    with pytest.raises(BenchError, match=message):
        run(tmp_path / "copy" / "graybox")


def test_target_of_another_corpus_is_rejected(small):
    with pytest.raises(BenchError, match="has the split"):
        run("cmi-graybox", model=small / "target")


@pytest.mark.slow
def test_shipped_target_leaks_membership_and_its_control_does_not():
    blind, doc_distance = run("cmi-graybox", ["blind", "doc-distance"], split="dev", limit=1000)
    assert blind.flags == doc_distance.flags == ["limited"]
    assert doc_distance.metrics["auc"].low > 0.8
