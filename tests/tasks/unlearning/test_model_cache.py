"""Eviction from the cache of unlearned models."""

import os
import time

from codeprivacy.tasks.unlearning import model_cache
from filelock import FileLock

SECONDS_PER_DAY = 86400


def create_entry(directory, file_name, age_days):
    directory.mkdir()
    (directory / file_name).write_bytes(b"0" * 6000)
    modification_time = time.time() - age_days * SECONDS_PER_DAY
    os.utime(directory, (modification_time, modification_time))


def test_old_entries_are_evicted_unless_locked_or_resumable(tmp_path, monkeypatch):
    monkeypatch.setattr(model_cache, "MAX_CACHE_BYTES", 10_000)
    create_entry(tmp_path / "new", "training.json", age_days=0)
    create_entry(tmp_path / "locked", "training.json", age_days=1)
    create_entry(tmp_path / "old", "training.json", age_days=2)
    create_entry(tmp_path / "interrupted", "0.checkpoint", age_days=3)
    create_entry(tmp_path / "abandoned", "0.checkpoint", age_days=8)
    with FileLock(tmp_path / "locked.lock"):
        model_cache.prune_model_cache(tmp_path)
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"new", "locked", "interrupted"}
