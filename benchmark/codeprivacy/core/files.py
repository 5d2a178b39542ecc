"""Atomic writes of files and directories, optionally with a checksum."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from codeprivacy.core.errors import BenchError
from codeprivacy.core.hashing import compute_directory_hash, compute_file_sha256

MIN_FREE_DISK_BYTES = 2**20


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except Exception as error:
        # Libraries raise different exceptions for a full disk, and torch's doesn't name the cause.
        if shutil.disk_usage(path.parent).free < MIN_FREE_DISK_BYTES:
            raise BenchError(
                f"the disk of {path} is full. Free some space, and run this again: finished work is kept."
            ) from error
        raise
    finally:
        remove_path(temporary_path)


@contextmanager
def write_with_checksum(path: Path) -> Iterator[Path]:
    """Like `write_atomically(path)`, and also store the checksum that `has_valid_checksum` verifies."""
    with write_atomically(path) as temporary_path:
        yield temporary_path
        write_text(_get_checksum_path(path), _compute_content_hash(temporary_path))


def has_valid_checksum(path: Path) -> bool:
    """Return whether `path` matches its stored checksum. If not, delete it so that it can be rebuilt."""
    checksum_path = _get_checksum_path(path)
    if (
        path.exists()
        and checksum_path.is_file()
        and checksum_path.read_bytes() == _compute_content_hash(path).encode()
    ):
        return True
    remove_path(path)
    return False


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 with Unix newlines."""
    with write_atomically(path) as temporary_path:
        # The name of a file that is not UTF-8 contains surrogates.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _compute_content_hash(path: Path) -> str:
    return compute_directory_hash(path, "*") if path.is_dir() else compute_file_sha256(path)


def remove_path(path: Path) -> None:
    """Delete the file or directory `path`, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
