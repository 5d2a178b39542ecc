"""Reads the text files of a user's codebase."""

import codecs
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from codeprivacy.core.git import GitError, GitNotInstalledError, run_git
from codeprivacy.core.progress import track_progress
from codeprivacy.core.validation import require
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.data.source.walker import is_directory, walk_files

MAX_FILE_BYTES = 16 * 2**20
# Training corpora are often stored in these formats, so such a file may hold text.
ARCHIVE_SUFFIXES = {".arrow", ".bz2", ".gz", ".parquet", ".tar", ".tgz", ".xz", ".zip", ".zst"}


@dataclass(frozen=True)
class SourceFile:
    """The decoded `text` of the file at `path`."""

    path: Path
    text: str = field(repr=False)


def iter_source_texts(root: Path, hidden: bool) -> Iterator[str]:
    """Yield the text of each non-empty file that `scan_files(root, hidden)` reads."""
    return (file.text for file in scan_files(root, hidden) if isinstance(file, SourceFile) and file.text)


def scan_files(root: Path, hidden: bool) -> Iterator[SourceFile | SkippedInput]:
    """Yield each file under `root`, or the reason why it was not read.

    Args:
        root: A file or a directory. `.git` directories are not entered.
        hidden: Whether to include names that start with a dot.
    """
    require(root.exists(), f"{root} doesn't exist.")
    skipped_directories: list[SkippedInput] = []

    def is_excluded(path: Path) -> bool:
        if path.name.startswith(".") and not hidden:
            return True
        if not (is_directory(path) and path.is_symlink()):
            return False
        if not path.resolve().is_relative_to(root.resolve()):
            reason = "it is a symlink to an outside directory"
            skipped_directories.append(_skip_file(path, reason, may_hold_secret=True))
        return True

    def record_error(directory: Path, error: OSError) -> None:
        reason = f"it cannot be listed ({error.strerror})"
        skipped_directories.append(_skip_file(directory, reason, may_hold_secret=True))

    paths = list(walk_files(root, exclude=is_excluded, on_error=record_error)) if root.is_dir() else [root]
    yield from skipped_directories
    with track_progress(f"Reading {root}", len(paths)) as advance:
        for path in paths:
            yield read_source_file(path)
            advance(1)


def read_source_file(path: Path) -> SourceFile | SkippedInput:
    """Return the text of `path`, or the reason why it was not read."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return _skip_file(path, "it is not a regular file", may_hold_secret=False)
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return _skip_file(path, "it is a broken symlink", may_hold_secret=False)
    except OSError as error:
        return _skip_file(path, f"it cannot be read ({error.strerror})", may_hold_secret=True)
    if b"\0" in content:
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return _skip_file(path, "it is UTF-16 text; convert it to UTF-8", may_hold_secret=True)
        if path.suffix.lower() in ARCHIVE_SUFFIXES:
            return _skip_file(path, "it is an archive; extract it", may_hold_secret=True)
        return _skip_file(path, "it is binary", may_hold_secret=False)
    if len(content) > MAX_FILE_BYTES:
        reason = f"it is larger than {MAX_FILE_BYTES // 2**20} MiB; split it"
        return _skip_file(path, reason, may_hold_secret=True)
    return SourceFile(path, decode_source(content))


def _skip_file(path: Path, reason: str, *, may_hold_secret: bool) -> SkippedInput:
    return SkippedInput("file", str(path), reason, may_hold_secret)


def read_committed_file(repository: Path, commit: str, file: str) -> str:
    """Return the text of `file` at the hash `commit`, or an empty string if `repository` lacks it."""
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit) or not (repository / ".git").exists():
        return ""
    try:
        return decode_source(run_git(repository, "cat-file", "blob", f"{commit}:{file}"))
    except GitNotInstalledError:
        raise
    except GitError:
        return ""


def decode_source(content: bytes) -> str:
    """Decode `content` as UTF-8 with Unix newlines. Binary content gives an empty string."""
    if b"\0" in content:
        return ""
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
