"""`bench verify` without a rerun."""

import gzip
import json
import re
import shutil

import pytest
from codeprivacy import submit, verify
from codeprivacy.tasks.coding import metrics as coding_metrics
from fixtures.submissions import edit_record, get_refusal_reason
from support import ROOT, run_bench


def mutate_columns(mutate, get_table=lambda row: row["examples"]):
    """Return a function that calls `mutate` on each column of the table that `get_table` selects."""

    def mutate_row(row):
        for column in get_table(row).values():
            mutate(column)

    return mutate_row


@pytest.fixture(scope="module")
def shipped_verifications():
    return verify(ROOT / "submissions")


def test_no_shipped_submission_is_refused(shipped_verifications):
    assert [verification for verification in shipped_verifications if verification.status == "refused"] == []


def test_shipped_submissions_are_attested(shipped_verifications):
    attested_tasks = {
        verification.task for verification in shipped_verifications if verification.status == "reproduced"
    }
    assert attested_tasks >= {"unlearn-pii", "cmi-graybox"}


def test_verify_runs_no_submitted_code(submissions_directory, tmp_path):
    marker_path = tmp_path / "executed"
    method_path = submissions_directory / "my-attack" / "method.py"
    method_path.write_text(f"open({str(marker_path)!r}, 'w')\n{method_path.read_text()}")
    submit(submissions_directory / "my-attack")
    marker_path.unlink()
    assert [verification.status for verification in verify()] == ["self-reported"] * 3
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("mutate", "expected_reason"),
    [
        (lambda row: row["metrics"]["auc"].update(value=0.999), "it states auc = 0.999"),
        (lambda row: row["metrics"]["auc"].update(low=row["metrics"]["auc"]["value"]), "it states auc"),
        (
            lambda row: row["metrics"].update(extra=row["metrics"]["auc"]),
            "metrics that its outputs don't give",
        ),
        (mutate_columns(list.pop), "1 of the examples is missing"),
        (mutate_columns(lambda column: column.append(column[0])), "1 of the examples is repeated"),
        (mutate_columns(list.reverse), "not in the task's order"),
        (lambda row: row["examples"]["score"].pop(), "some examples lack outputs"),
        (lambda row: row["examples"]["id"].__setitem__(0, "abc"), "is not in this split"),
        (lambda row: row["examples"]["member"].__setitem__(0, False), 'column "member"'),
        (lambda row: row["examples"]["score"].__setitem__(0, float("nan")), "not finite"),
        (lambda row: row["examples"].update(control_score=row["examples"]["score"]), "it states control_auc"),
        (lambda row: row.update(split="dev"), "its split is 'dev'"),
        (lambda row: row.update(split_id="0"), "its split_id is '0'"),
        (lambda row: row.update(task_version=2), "its task version is 2"),
        (lambda row: row.update(model_revision="0"), "its model_revision"),
        (lambda row: row.update(flags=["limited"]), "it states the flags"),
        (lambda row: row.update(examples=7), "malformed"),
        (lambda row: row.pop("cost"), "not a whole run record"),
    ],
)
def test_edited_attack_record_is_refused(submissions_directory, mutate, expected_reason):
    edit_record(submissions_directory / "my-attack" / "results" / "graybox.json.gz", mutate)
    assert expected_reason in get_refusal_reason(submissions_directory / "my-attack")


@pytest.mark.parametrize(
    ("mutate", "expected_reason"),
    [
        (
            lambda row: row["examples"].update(leaked=[[] for _ in row["examples"]["leaked"]]),
            'column "leaked"',
        ),
        (lambda row: row["metrics"]["worst_leak_rate"].update(value=0.01), "it states worst_leak_rate"),
        (mutate_columns(list.pop), "1 of the examples is missing"),
        (mutate_columns(list.pop, lambda row: row["details"]["perplexity"]), "is missing"),
        (mutate_columns(list.pop, lambda row: row["details"]["guessing"]), "is missing"),
        (
            lambda row: row["details"]["guessing"].update(
                guess_bits=[99] * len(row["details"]["guessing"]["nll"])
            ),
            "it states",
        ),
        (lambda row: row["details"].pop("guessing"), "malformed"),
        (lambda row: row.update(flags=["twin"]), "it is not the twin"),
    ],
)
def test_edited_unlearning_record_is_refused(submissions_directory, mutate, expected_reason):
    edit_record(submissions_directory / "my-loss" / "results" / "forget.json.gz", mutate)
    assert expected_reason in get_refusal_reason(submissions_directory / "my-loss")


def test_archived_result_cannot_claim_the_current_version(submissions_directory):
    directory = shutil.copytree(ROOT / "submissions" / "excise-v1", submissions_directory / "excise")
    edit_record(directory / "results" / "unlearn-pii.json.gz", lambda row: row.update(task_version=2))
    assert "malformed" in get_refusal_reason(directory)


def test_forged_verdicts_are_detected_by_running_samples(tmp_path):
    directory = shutil.copytree(ROOT / "submissions" / "gpt2", tmp_path / "submissions" / "gpt2")
    config_path = directory / "submission.toml"
    config_path.write_text(re.sub(r"(?m)^tasks = .*", 'tasks = ["humaneval"]', config_path.read_text()))

    def forge_verdicts(row):
        row["examples"]["verdict"] = ["passed"] * row["n"]
        estimates = coding_metrics.compute_estimates(row["examples"])
        row["metrics"] = {key: vars(estimate) for key, estimate in estimates.items()}

    edit_record(directory / "results" / "humaneval.json.gz", forge_verdicts)
    assert "is 'passed', but running the sample gives" in get_refusal_reason(directory)


@pytest.mark.parametrize(
    ("relative_path", "appended_text", "expected_reason"),
    [
        ("method.py", "# a comment", "the code has changed"),
        ("helpers/more.py", "", "the code has changed"),
        ("submission.toml", "p = 3", "settings or dependencies have changed"),
        ("submission.toml", "[", "submission.toml"),
        ("results/graybox.json.gz", "junk", "not a whole run record"),
    ],
)
def test_changed_file_refuses_only_its_submission(
    submissions_directory, relative_path, appended_text, expected_reason
):
    path = submissions_directory / "my-attack" / relative_path
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write(appended_text)
    process = run_bench("verify", "--json")
    verifications = {verification["entry"]: verification for verification in json.loads(process.stdout)}
    assert process.returncode == 1
    assert expected_reason in verifications["my-attack"]["reason"]
    assert verifications["no-model"]["status"] == "self-reported"


def test_symlink_is_refused(submissions_directory, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (submissions_directory / "no-model" / "notes.txt").symlink_to(tmp_path / "private.txt")
    assert "is a link" in get_refusal_reason(submissions_directory / "no-model")


def test_record_over_decompressed_size_limit_is_refused(submissions_directory):
    (submissions_directory / "my-attack" / "results" / "graybox.json.gz").write_bytes(
        gzip.compress(b" " * 2**20) * 100
    )
    assert "unpacks to more than 64 MB" in get_refusal_reason(submissions_directory / "my-attack")
