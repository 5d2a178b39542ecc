"""Attestations: a maintainer's record of having rerun a submission. They are stored outside submissions/."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from codeprivacy.core.errors import MALFORMED_DATA_ERRORS, BenchError
from codeprivacy.core.files import write_text
from codeprivacy.core.paths import SHIPPED_DIRECTORY
from codeprivacy.core.validation import require
from codeprivacy.results.records import Result
from codeprivacy.submissions.submission import SUBMISSIONS_DIRECTORY_NAME, Submission

ATTESTATION_FORMAT = 1


@dataclass(frozen=True)
class Attestation:
    """The keys of `attestations/ID/TASK.json`.

    Attributes:
        by: The maintainer's name.
        date: The date of the rerun.
        seal: The hashes of the submission's code, declaration and record.
        private: The ranking metric on a target with a private seed, if one was used.
        rerun: The fields in which the maintainer's result differs from the author's.
    """

    by: str
    date: str
    seal: dict[str, str]
    private: dict[str, float] | None
    rerun: dict[str, Any]

    @classmethod
    def find(cls, submission: Submission, task_name: str) -> Self | None:
        """Return an attestation that matches `submission`'s current code and record for `task_name`."""
        return cls._find_in_roots(submission, task_name, (submission.root, SHIPPED_DIRECTORY))

    @classmethod
    def is_shipped(cls, submission: Submission, task_name: str) -> bool:
        """Return whether the package's attestations cover `submission`'s code and record for `task_name`."""
        return cls._find_in_roots(submission, task_name, (SHIPPED_DIRECTORY,)) is not None

    def write(self, submission: Submission, task_name: str) -> None:
        """Store this as the attestation of `submission` on `task_name`, with one line for each key."""
        fields = {"format": ATTESTATION_FORMAT} | asdict(self)
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items()]
        path = _get_attestation_path(get_repository_root(submission), submission, task_name)
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")

    def apply_to(self, stored: Result) -> Result:
        """Return the maintainer's result, which boards show, from the author's `stored` one."""
        return Result.from_row(stored.to_row() | self.rerun)

    @classmethod
    def _find_in_roots(
        cls, submission: Submission, task_name: str, roots: Sequence[Path | None]
    ) -> Self | None:
        for root in filter(None, roots):
            path = _get_attestation_path(root, submission, task_name)
            if path.is_file():
                attestation = cls._read(path)
                if attestation.seal == submission.compute_seal(task_name):
                    return attestation
        return None

    @classmethod
    def _read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            require(fields.pop("format") == ATTESTATION_FORMAT, f"{path} needs a newer codeprivacy.")
            return cls(**fields)
        except MALFORMED_DATA_ERRORS as error:
            raise BenchError(f"{path} is damaged ({error}). Restore it.") from error


def get_repository_root(submission: Submission) -> Path:
    """Return the directory that holds `submission`'s attestations/, or raise BenchError if there is none."""
    if submission.root is None:
        raise BenchError(
            f"only an entry in a directory named {SUBMISSIONS_DIRECTORY_NAME} can be attested. "
            f"Move {submission.directory} there."
        )
    return submission.root


def _get_attestation_path(root: Path, submission: Submission, task_name: str) -> Path:
    return root / "attestations" / submission.id / f"{task_name}.json"
