"""scripts/check-pull-request keeps attestations and code changes out of a submission's pull request."""

import os
import subprocess

import pytest
from support import ROOT


def run_git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(
        ["git", *identity, *arguments], check=True, capture_output=True, env={"PATH": os.environ["PATH"]}
    )


def check_pull_request(repository, changed_paths):
    """Commit `changed_paths` in a new `repository`, and run the guard script on that commit."""
    run_git("init")
    run_git("commit", "--allow-empty", "-m", "Start")
    for path in changed_paths:
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / path).write_text("text")
    run_git("add", ".")
    run_git("commit", "-m", "Change")
    return subprocess.run(
        [ROOT / "scripts" / "check-pull-request", "HEAD~", "HEAD"], capture_output=True, check=False
    )


@pytest.mark.parametrize(
    "changed_paths", [["submissions/a/method.py", "submissions/a/results/é.json.gz"], ["benchmark/fix.py"]]
)
def test_submission_or_code_change_alone_is_accepted(tmp_path, changed_paths):
    process = check_pull_request(tmp_path, changed_paths)
    assert process.returncode == 0
    assert not process.stderr


@pytest.mark.parametrize(
    "changed_paths",
    [
        ["submissions/a/method.py", "attestations/a/task.json"],
        ["attestations/é/task.json"],
        ["submissions/a/method.py", ".github/workflows/verify.yml"],
    ],
)
def test_attestation_or_mixed_change_is_refused(tmp_path, changed_paths):
    process = check_pull_request(tmp_path, changed_paths)
    assert process.returncode != 0
    assert process.stderr
