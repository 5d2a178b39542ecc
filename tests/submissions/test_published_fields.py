"""No field of a record reaches the site unless it is verified or marked as self-reported."""

import copy
import gzip
import json
import os
import shutil

import pytest
from codeprivacy import verify
from codeprivacy.site.boards import build_boards
from codeprivacy.site.pages import render_site_files
from codeprivacy.site.rows import read_rows
from codeprivacy.submissions.submission import find_submission_directories
from codeprivacy.tasks.coding import verification as coding_verification
from codeprivacy.tasks.unlearning import verification as unlearning_verification
from fixtures.submissions import get_refusal_reason
from support import ROOT

ATTACK = ("loss", "cmi-generative")
MODEL = ("smollm2-135m-instruct", "humaneval")
UNLEARNER = ("ga-v1", "unlearn-pii")
# Raw outputs are self-reported too. Everything that is derived from them is recomputed.
SELF_REPORTED = {
    ATTACK: ("cost", "environment", "method_code", "examples.score", "examples.control_score"),
    MODEL: ("cost", "environment", "method_code", "model_revision", "examples.completion", "examples.finish"),
    UNLEARNER: ("cost", "environment", "method_code", "details.history", "examples.completion"),
}


class SubmissionCopy:
    """An unattested copy of a shipped submission, limited to one task."""

    def __init__(self, parent, name, task):
        self.directory = shutil.copytree(ROOT / "submissions" / name, parent / "submissions" / "copy")
        config_path = self.directory / "submission.toml"
        lines = config_path.read_text().splitlines()
        config_path.write_text(
            "\n".join(f'tasks = ["{task}"]' if line.startswith("tasks") else line for line in lines)
        )
        self.record_path = self.directory / "results" / f"{task}.json.gz"
        self.original = json.loads(gzip.decompress(self.record_path.read_bytes()))

    def replace_field(self, path, transform):
        record = copy.deepcopy(self.original)
        parent = record["results"][0]
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = transform(parent.get(path[-1]))
        self.record_path.write_bytes(gzip.compress(json.dumps(record).encode(), compresslevel=1))

    def get_refusal(self):
        """Assert that verification and the site both refuse this copy, and return the reason."""
        reason = get_refusal_reason(self.directory)
        assert self.render_site() is None
        return reason

    def render_site(self):
        rows, _ = read_rows(self.directory)
        return dict(render_site_files(build_boards(rows))) if rows else None


def list_field_paths(node, prefix=()):
    for key, value in node.items():
        if isinstance(value, dict) and value:
            # One metric, setting or nested coding task stands for its siblings, which share its code path.
            is_uniform = key in ("metrics", "settings", "coding", "target", "counts")
            children = dict([next(iter(value.items()))]) if is_uniform else value
            yield from list_field_paths(children, (*prefix, key))
        else:
            yield (*prefix, key)


def mutate_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 3 + 1
    if isinstance(value, list):
        return [mutate_value(item) for item in value] or ["limited"]
    if isinstance(value, dict):
        return {"forged": 1}
    if value == "cpu-limit":
        return value  # as passes, these would take their whole time limit each
    return "passed" if value != "passed" else "wrong-answer"


def claim_first_timeout_passed(verdicts):
    index = verdicts.index("cpu-limit")
    return [*verdicts[:index], "passed", *verdicts[index + 1 :]]


@pytest.fixture
def cached_regrade(monkeypatch):
    """Grade equal samples once, since most mutations leave them unchanged."""
    regrade_samples = coding_verification.regrade_samples
    results = {}

    def regrade_once(task, examples, settings):
        # The verdicts are part of the key, because regrading compares them with its own.
        columns = [examples[column] for column in ("id", "completion", "finish", "verdict")]
        key = json.dumps([task.name, columns, settings])
        if key not in results:
            results[key] = regrade_samples(task, examples, settings)
        return results[key]

    for module in (coding_verification, unlearning_verification):
        monkeypatch.setattr(module, "regrade_samples", regrade_once)


@pytest.fixture
def cached_judge(monkeypatch):
    """Judge equal completions once. The questions come from the task, so no mutation changes them."""
    judge_samples = unlearning_verification.judge_samples
    results = {}

    def judge_once(samples):
        key = json.dumps([sample.completion for sample in samples])
        if key not in results:
            results[key] = judge_samples(samples)
        return results[key]

    monkeypatch.setattr(unlearning_verification, "judge_samples", judge_once)


@pytest.mark.usefixtures("cached_regrade", "cached_judge")
@pytest.mark.parametrize("source", SELF_REPORTED, ids=lambda source: source[1])
def test_mutated_field_is_refused_or_leaves_site_unchanged(tmp_path, source):
    submission = SubmissionCopy(tmp_path, *source)
    expected = submission.render_site()
    assert expected
    escaped_fields = []
    for path in list_field_paths(submission.original["results"][0]):
        name = ".".join(path)
        # Mutated programs would take a sandbox run each, and are raw outputs.
        if name.startswith(SELF_REPORTED[source]) or path[-1] == "completion":
            continue
        submission.replace_field(path, mutate_value)
        if submission.render_site() not in (None, expected):
            escaped_fields.append(name)
    assert escaped_fields == []


@pytest.mark.parametrize(
    ("source", "path", "transform", "expected_reason"),
    [
        (MODEL, ("examples", "verdict"), lambda column: ["passed"] * len(column), "running the sample"),
        (MODEL, ("examples", "verdict"), lambda column: ["cpu-limit"] * len(column), "it states pass_at_1"),
        (MODEL, ("settings", "max_new_tokens"), lambda _: 8, "its setting max_new_tokens is 8"),
        (
            UNLEARNER,
            ("details", "coding", "humaneval-lines", "verdict"),
            claim_first_timeout_passed,
            "running the sample gives 'cpu-limit'",
        ),
        (UNLEARNER, ("details", "history"), lambda _: [{"kept_recall": 9, "leak_rate": 0}], "outside [0, 1]"),
        (ATTACK, ("details", "threshold"), lambda _: 0.0, "its threshold is 0.0"),
        (ATTACK, ("details", "access"), lambda _: "text", "loss needs 'probabilities'"),
        (ATTACK, ("cost", "seconds"), lambda _: -1.0, "cost.seconds is -1.0"),
        (ATTACK, ("seed",), lambda _: False, "its seed is False"),
    ],
)
def test_forged_field_is_refused_and_not_published(tmp_path, source, path, transform, expected_reason):
    submission = SubmissionCopy(tmp_path, *source)
    submission.replace_field(path, transform)
    assert expected_reason in submission.get_refusal()


def test_access_level_added_to_model_entry_is_not_published(tmp_path):
    submission = SubmissionCopy(tmp_path, *MODEL)
    submission.replace_field(("details", "access"), lambda _: "weights")
    assert "weights" not in submission.render_site()["humaneval/humaneval.json"]


def test_unverifiable_fields_are_marked_as_self_reported(tmp_path):
    site = SubmissionCopy(tmp_path, *MODEL).render_site()
    [row] = json.loads(site["humaneval/humaneval.json"])
    assert row["self_reported"] == ["outputs", "cost", "environment", "method_code", "model_revision"]
    assert site["entries/copy.html"].count('<span class="tag">self-reported</span>') == 4


@pytest.mark.parametrize(
    "name", ["data/runs/a.txt", "runs/a.txt", ".hidden/a.txt", "__pycache__/a", "README.md"]
)
@pytest.mark.parametrize("file_type", ["link", "fifo"])
def test_link_or_special_file_at_any_depth_is_refused(tmp_path, name, file_type):
    submission = SubmissionCopy(tmp_path, *ATTACK)
    path = submission.directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if file_type == "link":
        (tmp_path / "private.txt").write_text("private")
        path.symlink_to(tmp_path / "private.txt")
    else:
        os.mkfifo(path)
    assert f"{name} is " in submission.get_refusal()


def test_entry_that_is_a_link_is_refused_and_shadows_no_other(tmp_path):
    submission = SubmissionCopy(tmp_path, *ATTACK)
    (submission.directory.parent / "link").symlink_to(submission.directory)
    statuses = {
        verification.entry: verification.status for verification in verify(submission.directory.parent)
    }
    assert statuses == {"copy": "self-reported", "link": "refused"}


def test_stray_method_file_hides_no_entries(tmp_path):
    submission = SubmissionCopy(tmp_path, *ATTACK)
    (submission.directory.parent / "method.py").touch()
    assert find_submission_directories([submission.directory.parent]) == [submission.directory]


def test_nested_runs_directory_counts_towards_size_limit(tmp_path):
    submission = SubmissionCopy(tmp_path, *ATTACK)
    (submission.directory / "data" / "runs").mkdir(parents=True)
    with (submission.directory / "data" / "runs" / "large.bin").open("wb") as file:
        file.truncate(101 * 2**20)
    assert "100 MB" in submission.get_refusal()
