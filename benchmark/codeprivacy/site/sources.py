"""Reads a submission's source files for display."""

from codeprivacy.core.paths import PACKAGE_DIRECTORY
from codeprivacy.submissions.method_source import find_builtin_sources
from codeprivacy.submissions.submission import Submission
from codeprivacy.tasks.submission_config import list_method_files

TEXT_SUFFIXES = (".py", ".toml", ".txt", ".md", ".json", ".yaml", ".yml")
MAX_DISPLAYED_BYTES = 100_000


def read_source_files(submission: Submission) -> dict[str, str | None]:
    """Return the text of each file of `submission`, or None if it is large or binary. method.py is first."""
    if submission.config.builtin:
        path = find_builtin_sources().get(submission.config.builtin)
        if path is None:
            return {}
        return {path.relative_to(PACKAGE_DIRECTORY.parent).as_posix(): path.read_text(encoding="utf-8")}
    text_by_name: dict[str, str | None] = {}
    for name in sorted(list_method_files(submission.directory), key=lambda name: str(name) != "method.py"):
        path = submission.directory / name
        if path.suffix in TEXT_SUFFIXES and path.stat().st_size <= MAX_DISPLAYED_BYTES:
            text_by_name[name.as_posix()] = path.read_text(encoding="utf-8-sig", errors="replace")
        else:
            text_by_name[name.as_posix()] = None
    return text_by_name
