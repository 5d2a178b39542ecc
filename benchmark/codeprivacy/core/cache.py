"""Key-value caches, and cached directories. A damaged value reads as missing and is computed again.

A value is stored with its compute time, which a read adds to the enclosing `measure_cost` blocks.
"""

import json
import math
import sqlite3
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock

from codeprivacy.core.cost import measure_cost, record_use
from codeprivacy.core.errors import BenchError
from codeprivacy.core.files import has_valid_checksum, write_with_checksum
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.core.progress import log_info, track_progress

SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS blobs (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB);
CREATE TABLE IF NOT EXISTS costs (key TEXT PRIMARY KEY, seconds REAL) WITHOUT ROWID;
"""
LOCK_TIMEOUT_SECONDS = 600
CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class CacheEntry(NamedTuple):
    """A stored `value`, and the `seconds` that it took to compute."""

    value: bytes
    seconds: float


class Cache(ABC):
    """Maps string keys to bytes. `namespace` is equal for two caches that hold the same values."""

    def __init__(self, namespace: Hashable) -> None:
        self._namespace = namespace

    @abstractmethod
    def _read_entries(self, keys: Iterable[str]) -> dict[str, CacheEntry]:
        """Return the entry of each of `keys` that is present and intact."""

    @abstractmethod
    def _write_entries(self, entries: Mapping[str, CacheEntry]) -> None:
        """Store `entries` by key, replacing any existing ones."""

    def read(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the value of each of `keys` that is present and intact."""
        entries = self._read_entries(keys)
        record_use(self._namespace, {key: entry.seconds for key, entry in entries.items()})
        return {key: entry.value for key, entry in entries.items()}

    def read_total_seconds(self, keys: Iterable[str]) -> float:
        """Return the total compute time of the values of the distinct `keys`."""
        return math.fsum(entry.seconds for entry in self._read_entries(set(keys)).values())

    def write(self, values: Mapping[str, bytes], seconds: Mapping[str, float] | None = None) -> None:
        """Store `values` by key, replacing any existing ones. `seconds` has each key's compute time."""
        entries = {key: CacheEntry(value, seconds[key] if seconds else 0.0) for key, value in values.items()}
        self._write_entries(entries)
        record_use(self._namespace, dict.fromkeys(values, 0.0))

    def get_or_compute[T](self, key: str, compute: Callable[[], T], *, refresh: bool = False) -> T:
        """Return the JSON value stored under `key`, computing and storing it if it is missing.

        Args:
            key: Identifies every input of `compute`.
            compute: Returns a JSON-serializable value. A miss returns it as decoded from JSON, like a hit.
            refresh: Whether to compute the value even if it is present.
        """
        encoded_value = None if refresh else self.read([key]).get(key)
        if encoded_value is None:
            with measure_cost() as meter:
                encoded_value = json.dumps(compute()).encode()
            self.write({key: encoded_value}, {key: meter.seconds})
        return json.loads(encoded_value)

    def get_or_compute_many[T](
        self,
        inputs: Mapping[str, T],
        compute: Callable[[list[T]], Iterable[Mapping[int, bytes]]],
        description: str,
    ) -> dict[str, bytes]:
        """Return the value of each key of `inputs`, storing each computed batch as it arrives.

        Args:
            inputs: The input that each key's value is computed from.
            compute: Takes the inputs of the missing keys, and yields batches of values by index in that list.
                A batch's time is split evenly among its values. Work that precedes the return of the
                iterable, such as loading a model, is not part of any value's time.
            description: The label of the progress bar.
        """
        values = self.read(inputs)
        missing_keys = [key for key in inputs if key not in values]
        if not missing_keys:
            return values
        with track_progress(description, len(inputs), len(values)) as advance:
            batches = compute([inputs[key] for key in missing_keys])
            start_time = time.perf_counter()
            for batch in batches:
                if not batch:
                    continue
                end_time = time.perf_counter()
                new_values = {missing_keys[index]: value for index, value in batch.items()}
                self.write(new_values, split_seconds(end_time - start_time, new_values))
                start_time = end_time
                values |= new_values
                advance(len(new_values))
        return values


class SqliteCache(Cache):
    """A cache in the file `path`. Processes can share it, because each call is one transaction."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    @classmethod
    def open(cls, category: str, name: str) -> Self:
        """Return the cache `name` in the subdirectory `category` of the user's cache directory."""
        return cls(get_cache_directory(category) / f"{name}.sqlite")

    def find_present_keys(self, keys: Iterable[str]) -> set[str]:
        """Return those of `keys` that have a value, without reading or verifying it."""
        rows = self._execute({"SELECT key FROM blobs WHERE key = ?": [(key,) for key in keys]})
        return {key for (key,) in rows}

    def _read_entries(self, keys: Iterable[str]) -> dict[str, CacheEntry]:
        statement = """
            SELECT key, checksum, CAST(value AS BLOB), CAST(IFNULL(seconds, 0) AS REAL)
            FROM blobs LEFT JOIN costs USING (key) WHERE key = ?
        """
        return {
            key: CacheEntry(value, seconds)
            for key, checksum, value, seconds in self._execute({statement: [(key,) for key in keys]})
            if value and checksum == _compute_checksum(key, value)
        }

    def _write_entries(self, entries: Mapping[str, CacheEntry]) -> None:
        blob_rows = [(key, _compute_checksum(key, value), value) for key, (value, _) in entries.items()]
        cost_rows = [(key, entry.seconds) for key, entry in entries.items()]
        self._execute(
            {
                "INSERT OR REPLACE INTO blobs VALUES (?, ?, ?)": blob_rows,
                "INSERT OR REPLACE INTO costs VALUES (?, ?)": cost_rows,
            }
        )

    def _execute(self, parameters_by_statement: Mapping[str, list[Any]]) -> list[Any]:
        """Run each statement once for each of its parameter rows, in one transaction."""
        try:
            with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)) as database, database:
                database.executescript(SCHEMA)
                return [
                    row
                    for statement, parameter_rows in parameters_by_statement.items()
                    for parameters in parameter_rows
                    for row in database.execute(statement, parameters)
                ]
        except sqlite3.DatabaseError as error:
            error_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
            is_truncated = error_code == sqlite3.SQLITE_IOERR_SHORT_READ
            if not is_truncated and error_code & 0xFF not in CORRUPTION_ERROR_CODES:
                raise BenchError(
                    f"cannot use the cache {self.path}: {error}.\n"
                    "Free some space, or set CODEPRIVACY_CACHE to another directory. Finished work is kept."
                ) from error
            log_info(f"{self.path} is damaged; rebuilding it.")
            self.path.unlink(missing_ok=True)
            return []


class MemoryCache(Cache):
    """A cache for values that must never reach the disk."""

    def __init__(self) -> None:
        super().__init__(object())
        self._entries: dict[str, CacheEntry] = {}

    def _read_entries(self, keys: Iterable[str]) -> dict[str, CacheEntry]:
        return {key: self._entries[key] for key in keys if key in self._entries}

    def _write_entries(self, entries: Mapping[str, CacheEntry]) -> None:
        self._entries.update(entries)


def split_seconds(seconds: float, keys: Collection[str]) -> dict[str, float]:
    """Return an equal share of `seconds` for each of `keys`, which were computed together."""
    return {key: seconds / len(keys) for key in keys}


def get_or_build_directory(directory: Path, build: Callable[[Path], object]) -> Path:
    """Return `directory`, building it first unless it exists with a valid checksum.

    Args:
        directory: The output path. Other processes that request it wait for one build.
        build: Takes a temporary path that does not exist yet, and creates the directory there.
    """
    with FileLock(directory.with_name(f"{directory.name}.lock")):
        if not has_valid_checksum(directory):
            with write_with_checksum(directory) as temporary_path:
                build(temporary_path)
    return directory


def _compute_checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
