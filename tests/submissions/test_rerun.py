"""`bench verify --rerun`, with private targets and attestations."""

import shutil

import pytest
from codeprivacy import prepare, read_record, submit, verify
from codeprivacy.submissions.attestations import Attestation
from codeprivacy.submissions.submission import Submission
from codeprivacy.tasks.membership import metrics as membership_metrics
from fixtures.submissions import edit_record, get_refusal_reason, get_status

LABEL_LOOKUP_METHOD = """
import json, pathlib
from codeprivacy import attack

@attack("lookup")
def lookup(model, context, queries):
    members = json.loads(pathlib.Path({split_path!r}).read_text())["members"]
    member_ids = {{member_id for split_ids in members.values() for member_id in split_ids}}
    use_labels = {condition}
    return [(use_labels and query.id in member_ids) + int(query.id, 16) / 2**70 for query in queries]
"""
# The target's embeddings vary more than the control's, so a method can distinguish the two.
IS_TARGET_CONDITION = "model.embed([query.code for query in queries]).cls.std(0).mean().item() > 0.2"


@pytest.fixture(scope="module")
def private_target(small, tmp_path_factory):
    return prepare(small / "graybox", seed=81, out=tmp_path_factory.mktemp("private") / "target").folder


@pytest.fixture(scope="module")
def attested_project(project, private_target, tmp_path_factory):
    """A copy of the project in which my-attack is attested, and the verification that attested it."""
    root = tmp_path_factory.mktemp("attested")
    for name in ("tasks", "submissions"):
        shutil.copytree(project / name, root / name)
    directory = root / "submissions" / "my-attack"
    [verification] = verify(directory, rerun=True, attest="Maintainer", private=[private_target])
    return root, verification


@pytest.fixture
def attested_directory(attested_project, tmp_path):
    root, _ = attested_project
    return shutil.copytree(root, tmp_path / "project") / "submissions" / "my-attack"


def boost_member_scores(directory, boost):
    """Add `boost` to each member's stored score, and update the metrics to match."""

    def forge_scores(row):
        examples = row["examples"]
        examples["score"] = [
            score + boost if is_member else score
            for score, is_member in zip(examples["score"], examples["member"], strict=True)
        ]
        estimates = membership_metrics.compute_estimates(examples, row["details"]["threshold"])
        row["metrics"] = {key: vars(estimate) for key, estimate in estimates.items()}

    edit_record(directory / "results" / "graybox.json.gz", forge_scores)


def submit_label_lookup(directory, small, condition):
    """Submit a method that reads the public labels whenever `condition` holds, and return its result."""
    split_path = str(small / "target" / "split.json")
    source = LABEL_LOOKUP_METHOD.format(split_path=split_path, condition=condition)
    (directory / "method.py").write_text(source)
    [result] = submit(directory)
    return result


def test_attesting_submitted_code_requires_private_target(submissions_directory):
    assert "only with --private" in get_refusal_reason(
        submissions_directory / "my-attack", rerun=True, attest="Maintainer"
    )


def test_rerun_on_private_target_is_attested(attested_project):
    _, verification = attested_project
    assert verification.status == "reproduced"
    assert "the private target" in verification.reason


def test_edited_description_keeps_attestation(attested_directory):
    config_path = attested_directory / "submission.toml"
    config_path.write_text(config_path.read_text().replace('description = ""', 'description = "Edited."'))
    assert get_status(attested_directory) == "reproduced"


def test_edited_record_invalidates_attestation(attested_directory):
    edit_record(attested_directory / "results" / "graybox.json.gz", lambda row: row["cost"].update(seconds=0))
    assert get_status(attested_directory) == "self-reported"


@pytest.mark.parametrize("boost", [100, 1e-3])
def test_consistent_forgery_is_only_self_reported(submissions_directory, boost):
    boost_member_scores(submissions_directory / "no-model", boost)
    assert get_status(submissions_directory / "no-model") == "self-reported"


def test_large_forgery_fails_rerun(submissions_directory):
    boost_member_scores(submissions_directory / "no-model", 100)
    assert "auc is stored as 1.000" in get_refusal_reason(
        submissions_directory / "no-model", rerun=True, attest="Maintainer"
    )


def test_attestation_replaces_slightly_forged_scores(submissions_directory):
    directory = submissions_directory / "no-model"
    [expected] = read_record(directory / "results" / "graybox.json.gz")
    boost_member_scores(directory, 1e-3)
    verify(directory, rerun=True, attest="Maintainer")
    submission = Submission.read(directory)
    forged = submission.read_result("graybox")
    actual = Attestation.find(submission, "graybox").apply_to(forged)
    assert forged.examples != expected.examples
    assert actual.examples == expected.examples


def test_label_lookup_is_flagged_by_control(submissions_directory, small):
    assert submit_label_lookup(submissions_directory / "my-attack", small, "True").flags == [
        "control-not-at-chance"
    ]


def test_label_lookup_that_evades_control_fails_on_private_target(
    submissions_directory, small, private_target
):
    result = submit_label_lookup(submissions_directory / "my-attack", small, IS_TARGET_CONDITION)
    assert result.flags == []
    assert result.metrics["auc"].value == 1
    reason = get_refusal_reason(submissions_directory / "my-attack", rerun=True, private=[private_target])
    assert "and the private target 0." in reason
