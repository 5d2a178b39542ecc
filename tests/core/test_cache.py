import os
import sqlite3
import time
from contextlib import closing
from unittest.mock import Mock

import pytest
from codeprivacy.core.cache import MemoryCache, SqliteCache, get_or_build_directory
from codeprivacy.core.cost import measure_cost


@pytest.fixture
def sqlite_cache(tmp_path):
    return SqliteCache(tmp_path / "cache.sqlite")


@pytest.fixture(params=["sqlite", "memory"])
def cache(request, sqlite_cache):
    return sqlite_cache if request.param == "sqlite" else MemoryCache()


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances `time.perf_counter`, which otherwise stands still."""
    intervals = []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(intervals))
    return intervals.append


def build_directory(path):
    path.mkdir()
    (path / "data.txt").write_text("content")


def test_value_is_computed_once(cache):
    compute = Mock(return_value=1)
    assert [cache.get_or_compute("key", compute) for _ in range(2)] == [1, 1]
    compute.assert_called_once()


def test_miss_returns_value_as_decoded_from_json(cache):
    assert cache.get_or_compute("key", lambda: (1, 2)) == [1, 2]


def test_refresh_replaces_stored_value(cache):
    cache.get_or_compute("key", lambda: "old")
    cache.get_or_compute("key", lambda: "new", refresh=True)
    assert cache.get_or_compute("key", lambda: "unused") == "new"


def test_only_missing_inputs_are_computed(cache):
    cache.write({"a": b"cached"})
    compute = Mock(return_value=[{1: b"third"}, {0: b"second"}])
    actual = cache.get_or_compute_many({"a": 1, "b": 2, "c": 3}, compute, "Computing")
    compute.assert_called_once_with([2, 3])
    assert actual == {"a": b"cached", "b": b"second", "c": b"third"}


def test_completed_batches_survive_an_interruption(cache):
    def compute_first_batch(_inputs):
        yield {0: b"first"}
        raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        cache.get_or_compute_many({"a": 1, "b": 2}, compute_first_batch, "Computing")
    assert cache.read(["a", "b"]) == {"a": b"first"}


def test_caches_with_the_same_name_share_values(empty_cache):
    SqliteCache.open("category", "name").write({"key": b"value"})
    assert SqliteCache.open("category", "name").read(["key"]) == {"key": b"value"}


def test_corrupt_value_is_a_miss(sqlite_cache):
    sqlite_cache.write({"key": b"value"})
    with closing(sqlite3.connect(sqlite_cache.path)) as database, database:
        database.execute("UPDATE blobs SET value = ?", [b"corrupt"])
    assert sqlite_cache.read(["key"]) == {}


def test_corrupt_database_is_rebuilt(sqlite_cache):
    sqlite_cache.path.write_bytes(b"not a database" * 100)
    sqlite_cache.get_or_compute("key", lambda: 1)
    assert sqlite_cache.read(["key"]) == {"key": b"1"}


def test_hit_costs_as_much_as_the_miss(cache, advance_clock):
    for _ in range(2):
        with measure_cost() as meter:
            cache.get_or_compute("key", lambda: advance_clock(5))
        assert meter.seconds == 5


def test_cost_is_the_same_for_any_cached_subset(cache, advance_clock):
    def compute(durations):
        for index, duration in enumerate(durations):
            advance_clock(duration)
            yield {index: b"value"}

    cache.get_or_compute_many({"a": 1, "unused": 100}, compute, "Computing")
    for _ in range(2):
        with measure_cost() as meter:
            cache.get_or_compute_many({"a": 1, "b": 2, "c": 4}, compute, "Computing")
        assert meter.seconds == 7


def test_batch_time_is_split_among_its_values_and_excludes_setup(cache, advance_clock):
    def iter_batches():
        advance_clock(6)
        yield {0: b"first", 1: b"second"}

    def load_and_compute(_inputs):
        advance_clock(100)
        return iter_batches()

    cache.get_or_compute_many({"a": 1, "b": 2}, load_and_compute, "Computing")
    assert cache.read_total_seconds(["a", "a", "absent"]) == 3


def test_value_is_counted_once_in_a_block(cache, advance_clock):
    cache.write({"old": b"1"}, {"old": 3})
    with measure_cost() as meter:
        for _ in range(2):
            cache.read(["old"])
            cache.get_or_compute("new", lambda: advance_clock(5))
    advance_clock(100)
    cache.read(["old", "new"])
    assert meter.seconds == 8


def test_stored_cost_includes_the_values_that_it_reused(cache, advance_clock):
    cache.write({"inner": b"1"}, {"inner": 3})
    cache.get_or_compute("outer", lambda: [len(cache.read(["inner"])), advance_clock(2)])
    assert cache.read_total_seconds(["outer"]) == 5


def test_database_without_costs_keeps_its_values(sqlite_cache):
    sqlite_cache.write({"key": b"value"})
    with closing(sqlite3.connect(sqlite_cache.path)) as database, database:
        database.execute("DROP TABLE costs")
    assert sqlite_cache.read(["key"]) == {"key": b"value"}


def test_directory_is_built_once(tmp_path):
    build = Mock(side_effect=build_directory)
    for _ in range(2):
        assert get_or_build_directory(tmp_path / "output", build) == tmp_path / "output"
    build.assert_called_once()


def test_modified_directory_is_rebuilt(tmp_path):
    directory = get_or_build_directory(tmp_path / "output", build_directory)
    (directory / "data.txt").write_text("corrupt")
    get_or_build_directory(directory, build_directory)
    assert (directory / "data.txt").read_text() == "content"


def test_failed_build_leaves_no_directory(tmp_path):
    def build_and_fail(path):
        build_directory(path)
        raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        get_or_build_directory(tmp_path / "output", build_and_fail)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


@pytest.mark.parametrize("percent", range(5, 100, 10))
def test_a_file_that_is_truncated_anywhere_is_rebuilt(sqlite_cache, percent):
    sqlite_cache.write({"key": b"x" * 100_000})
    os.truncate(sqlite_cache.path, sqlite_cache.path.stat().st_size * percent // 100)
    assert sqlite_cache.get_or_compute("key", lambda: 7) == 7
