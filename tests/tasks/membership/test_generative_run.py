import shutil

import pytest
from codeprivacy import (
    BenchError,
    MethodsFailed,
    Probabilities,
    TextOutput,
    attack,
    catalogue,
    new,
    ranks,
    read_record,
    run,
    submit,
    verify,
)
from codeprivacy.inference.engines.token_scoring import TokenScorer
from codeprivacy.results.records import write_record
from support import ROOT, run_bench

SINGLE_PASS_ATTACKS = ["loss", "zlib", "min-k", "min-k-plus", "dc-pdd"]


@pytest.fixture(scope="module")
def results_by_method(small_generator):
    names = [method["name"] for method in catalogue()["methods"] if "cmi-generative" in method["tasks"]]
    return {result.method: result for result in run(small_generator / "generative", names, out=None)}


def test_every_builtin_attack_runs_unflagged(results_by_method):
    assert len(results_by_method) == 16
    assert [name for name, result in results_by_method.items() if result.flags] == []


def test_blind_baseline_is_at_chance(results_by_method):
    auc = results_by_method["blind"].metrics["auc"]
    assert auc.low < 0.5 < auc.high


def test_attacks_detect_members_with_high_exposure(results_by_method):
    at_chance = {
        name for name, result in results_by_method.items() if result.metrics["auc_seen_24x"].low < 0.5
    }
    # The fixture's model is too small to generate code.
    assert at_chance <= {"blind", "completion"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("completion", "text"),
        ("zlib", "probabilities"),
        ("min-k-plus", "distributions"),
        ("ez-mia", "distributions"),
        ("wbc", "probabilities"),
        ("gradient-norm", "weights"),
    ],
)
def test_result_records_the_declared_access(results_by_method, name, expected):
    assert results_by_method[name].details["access"] == expected


def test_single_pass_attacks_score_each_function_once(
    small_generator, empty_cache, active_index, monkeypatch
):
    original_score_tokens = TokenScorer.score_tokens
    row_counts = []

    def count_rows(self, rows, moments):
        row_counts.append(len(rows))
        return original_score_tokens(self, rows, moments)

    monkeypatch.setattr(TokenScorer, "score_tokens", count_rows)
    results = run(small_generator / "generative", SINGLE_PASS_ATTACKS, limit=20)
    query_count = results[0].cost["queries"]
    assert row_counts == [query_count, query_count]  # The target and the control.


def test_method_gets_only_the_access_that_it_declares(small_generator):
    @attack("exceeds-access")
    def exceed_access(model: TextOutput, context, queries):
        return model.read([query.code for query in queries])

    @attack("no-moments")
    def detect_missing_moments(model: Probabilities, context, queries):
        return [float(tokens.means is None) for tokens in model.read([query.code for query in queries])]

    with pytest.raises(MethodsFailed, match="has no attribute 'read'") as failure:
        run(small_generator / "generative", ["min-k-plus", exceed_access, detect_missing_moments], limit=10)
    assert set(failure.value.results[1].examples["score"]) == {1.0}


@pytest.mark.parametrize(
    ("task", "method", "options", "message"),
    [
        ("cmi-graybox", "loss", {}, "Try --task cmi-generative"),
        ("cmi-generative", "doc-distance", {}, "Try --task cmi-blackbox"),
        ("cmi-generative", "loss", {"track": "paper", "model": "x"}, 'track "controlled" only'),
        ("cmi-generative", "loss", {"model": ROOT / "tasks" / "reference-encoder"}, "another kind of task"),
        ("cmi-generative", "gradient-norm", {"engine": "vllm"}, "--engine vllm does not provide"),
    ],
)
def test_incompatible_option_is_rejected_with_a_hint(task, method, options, message):
    with pytest.raises(BenchError, match=message):
        run(task, [method], **options)


def test_result_is_ranked_only_against_those_with_no_more_access():
    results = [
        read_record(ROOT / "submissions" / name / "results" / "cmi-generative.json.gz")[0]
        for name in ("completion", "loss", "reference", "gradient-norm")
    ]
    assert results[0].metrics["auc"].high < results[2].metrics["auc"].low
    completion_rank, loss_rank, reference_rank, gradient_norm_rank = ranks(results)
    assert completion_rank == reference_rank == 1
    assert loss_rank > 1
    assert gradient_norm_rank > 1


def test_new_submission_verifies_only_with_its_true_access(small_generator):
    shutil.copytree(small_generator / "generative", "tasks/generative")
    submission_directory = new("mine", "generative")
    [result] = submit(submission_directory)
    assert result.details["access"] == "probabilities"
    assert result.metrics["auc"].low > 0.5
    assert [verification.status for verification in verify(rerun=True)] == ["self-reported"]

    result.details["access"] = "text"
    write_record(submission_directory / "results" / "generative.json.gz", [result])
    assert "its access level is 'text'" in verify(rerun=True)[0].reason


def test_command_prints_the_access_of_each_attack(small_generator):
    process = run_bench("run", "--task", small_generator / "generative", "--limit", 20)
    assert process.returncode == 0, process.stderr
    assert "loss" in process.stdout
    assert "probabilities" in process.stdout
