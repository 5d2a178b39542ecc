"""Walks a directory tree. The caller decides which entries are excluded."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from codeprivacy.core.validation import require

MAX_FILE_COUNT = 1_000_000


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory or a symlink to one, and False if it is inaccessible."""
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises PermissionError on Python 3.12)


def walk_files(
    root: Path, *, exclude: Callable[[Path], bool], on_error: Callable[[Path, OSError], None]
) -> Iterator[Path]:
    """Yield each entry under `root` that is not a directory.

    A directory's entries are visited in sorted order, and then its subdirectories in reverse order.

    Args:
        root: The directory to walk. Entries named `.git` are always omitted.
        exclude: Returns whether to omit an entry and its contents. It must exclude symlinks to directories.
        on_error: Called with each directory that cannot be listed, and the exception.
    """
    pending_directories = [root]
    entry_count = 0
    while pending_directories:
        directory = pending_directories.pop()
        try:
            entries = sorted(directory.iterdir())
        except OSError as error:
            on_error(directory, error)
            continue
        entry_count += len(entries)
        require(
            entry_count <= MAX_FILE_COUNT,
            f"{root} contains more than {MAX_FILE_COUNT:,} files. Pass a subdirectory.",
        )
        for path in entries:
            if path.name == ".git" or exclude(path):
                continue
            if is_directory(path):
                pending_directories.append(path)
            else:
                yield path
