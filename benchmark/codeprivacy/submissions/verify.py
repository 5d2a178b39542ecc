"""`bench verify`: checks submissions against their stored outputs, and optionally reruns them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from codeprivacy.core.errors import BenchError
from codeprivacy.core.progress import track_progress
from codeprivacy.core.validation import require
from codeprivacy.inference.runtime import RuntimeConfig
from codeprivacy.submissions.attestations import Attestation
from codeprivacy.submissions.rerun import RerunVerifier
from codeprivacy.submissions.submission import Submission, find_submission_directories, get_submission_id
from codeprivacy.submissions.validation import validate_result
from codeprivacy.tasks.targets import Target


@dataclass(frozen=True)
class Verification:
    """The outcome for one submission on one task. The fields are the keys of `bench verify --json`.

    Attributes:
        entry: The submission's id.
        task: The task's name, or "" if the submission can't be read.
        status: Whether it is refused, accepted on the author's outputs, or attested by a maintainer.
        reason: Why it was refused, or else the outcome of its rerun.
        flags: The flags of the result that the board shows.
    """

    entry: str
    task: str
    status: Literal["refused", "self-reported", "reproduced"]
    reason: str = ""
    flags: tuple[str, ...] = ()


def verify(
    *folders: str | Path,
    rerun: bool = False,
    private: Sequence[str | Path] = (),
    attest: str | None = None,
    precision: str = "auto",
    engine: str = "auto",
) -> list[Verification]:
    """Verify submissions on each of their tasks. One that is refused doesn't stop the rest.

    Args:
        folders: Submissions, or directories of them. By default ./submissions.
        rerun: Whether to also run each submission. Without it, none of their code runs.
        private: Targets with private seeds. A rerun also uses the one that has its task's recipe.
        attest: A maintainer's name, under which a successful rerun is recorded in attestations/.
        precision: The precision of a rerun.
        engine: The inference engine of a rerun.
    """
    require(rerun or not (private or attest), "--private and --attest need --rerun.")
    directories = find_submission_directories(folders)
    require(
        bool(directories), "there are no entries here. Name an entry's directory, or run `bench new` first."
    )
    rerun_verifier = None
    if rerun:
        rerun_verifier = RerunVerifier(
            private_targets=[Target.read(Path(directory)) for directory in private],
            maintainer=attest,
            runtime=RuntimeConfig(precision=precision, engine=engine),
        )
    verifications: list[Verification] = []
    with track_progress("Verifying", len(directories)) as advance:
        for directory in directories:
            verifications.extend(_verify_submission(directory, rerun_verifier))
            advance(1)
    return verifications


def _verify_submission(directory: Path, rerun_verifier: RerunVerifier | None) -> list[Verification]:
    try:
        submission = Submission.read(directory)
    except BenchError as error:
        return [Verification(get_submission_id(directory), "", "refused", str(error))]
    verifications = []
    for task_name in dict.fromkeys(submission.config.tasks):
        try:
            verifications.append(_verify_task(submission, task_name, rerun_verifier))
        except BenchError as error:
            verifications.append(Verification(submission.id, task_name, "refused", str(error)))
    return verifications


def _verify_task(
    submission: Submission, task_name: str, rerun_verifier: RerunVerifier | None
) -> Verification:
    submission.load_task(task_name)  # An unknown task is reported in preference to its missing record.
    stored = submission.read_result(task_name)
    validate_result(submission, task_name, stored)
    summary = rerun_verifier.verify_result(submission, task_name, stored) if rerun_verifier else ""
    attestation = Attestation.find(submission, task_name)
    if attestation is None:
        return Verification(submission.id, task_name, "self-reported", summary, tuple(stored.flags))
    flags = tuple(attestation.apply_to(stored).flags)
    return Verification(submission.id, task_name, "reproduced", summary, flags)
