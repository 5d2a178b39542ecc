"""Temporary directories in the cache. They can hold whole models, so killed runs' are removed too."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from codeprivacy.core.paths import get_cache_directory


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a new private directory, which is removed when the block ends."""
    scratch_root = get_cache_directory("scratch").resolve()
    _remove_stale_directories(scratch_root)
    directory = scratch_root / uuid.uuid4().hex
    with _lock_and_remove(directory):
        directory.mkdir(mode=0o700)
        yield directory


def _remove_stale_directories(scratch_root: Path) -> None:
    for directory in filter(Path.is_dir, scratch_root.iterdir()):
        # Locking raises OSError if the directory is in use or belongs to another user.
        with suppress(OSError), _lock_and_remove(directory):
            pass


@contextmanager
def _lock_and_remove(directory: Path) -> Iterator[None]:
    """Hold the lock of `directory` during the block, and then remove both."""
    lock_path = directory.with_suffix(".lock")
    with FileLock(lock_path, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            lock_path.unlink(missing_ok=True)
