"""The corpus: functions extracted from pinned releases and partitioned into pools."""

import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from filelock import FileLock

from codeprivacy.core.errors import BenchError
from codeprivacy.core.files import write_text
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.core.progress import track_progress
from codeprivacy.core.validation import read_toml
from codeprivacy.data.releases import Release, fetch_wheels
from codeprivacy.data.snippet import Snippet

# Tests are repetitive, and vendored code has different licences.
EXCLUDED_PATH_PATTERN = re.compile(r"(^|/)(tests?|_?vendor(ed)?|extern(als?)?)/|(^|/)test_|_test\.py$")


def partition_ids(ids: Iterable[str], sizes: Mapping[str, int], seed: object) -> dict[str, list[str]]:
    """Return disjoint random subsets of `ids`, which don't depend on their order.

    Args:
        ids: The ids to partition.
        sizes: The size of each subset, by name.
        seed: A JSON-serializable value that is hashed with each id to shuffle them.
    """
    shuffled_ids = sorted(ids, key=lambda snippet_id: compute_short_hash(seed, snippet_id))
    if sum(sizes.values()) > len(shuffled_ids):
        raise BenchError(
            f"cannot partition {len(shuffled_ids)} functions into subsets of sizes {dict(sizes)}. "
            "Reduce the sizes."
        )
    subsets = {}
    offset = 0
    for name, size in sizes.items():
        subsets[name] = shuffled_ids[offset : offset + size]
        offset += size
    return subsets


@dataclass(frozen=True)
class Corpus:
    """The contents of a `corpus.toml`.

    Attributes:
        directory: The directory of `corpus.toml` and `pools.json`.
        seed: The seed of the partition into pools.
        code_chars: The minimum and maximum length of a function's code.
        doc_chars: The minimum and maximum length of its docstring summary.
        releases: The packages that functions are extracted from.
        sizes: The number of functions in each pool.
    """

    directory: Path
    seed: int
    code_chars: list[int]
    doc_chars: list[int]
    releases: list[Release]
    sizes: dict[str, int]

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the `corpus.toml` in `directory`."""
        return read_toml(cls, directory / "corpus.toml", directory=directory)

    @cached_property
    def pools(self) -> dict[str, list[str]]:
        """The snippet ids in each pool. Reading them downloads nothing."""
        return json.loads((self.directory / "pools.json").read_text(encoding="utf-8"))

    def get_snippets(self, ids: Iterable[str]) -> list[Snippet]:
        """Return the snippet of each of `ids`, downloading the releases on first use."""
        return [self._snippets_by_id[snippet_id] for snippet_id in ids]

    def extract_candidates(self) -> dict[str, Snippet]:
        """Return every function within the length limits by id, including near duplicates."""
        from joblib import Parallel, delayed

        wheel_paths = fetch_wheels(self.releases)
        candidates = {}
        with track_progress("Extracting functions", len(wheel_paths)) as advance:
            jobs = (
                delayed(_extract_wheel_snippets)(wheel_path, self.code_chars, self.doc_chars)
                for wheel_path in wheel_paths
            )
            for snippets in Parallel(n_jobs=-1, return_as="generator")(jobs):
                candidates.update(snippets)
                advance(1)
        return candidates

    @cached_property
    def _snippets_by_id(self) -> dict[str, Snippet]:
        pool_ids = sorted(snippet_id for pool in self.pools.values() for snippet_id in pool)
        cache_path = get_cache_directory("corpus") / f"{compute_short_hash(pool_ids)}.json"
        with FileLock(cache_path.with_suffix(".lock")):
            cached_snippets = _read_cached_snippets(cache_path, pool_ids)
            if cached_snippets is not None:
                return cached_snippets
            candidates = self.extract_candidates()
            if missing_ids := set(pool_ids) - candidates.keys():
                raise BenchError(
                    f"{len(missing_ids)} functions of {self.directory / 'pools.json'} are not in the pinned "
                    "releases.\nRestore that directory, or reinstall codeprivacy to get the parser version "
                    "that extracted them."
                )
            snippets = [candidates[snippet_id] for snippet_id in pool_ids]
            write_text(cache_path, json.dumps([(snippet.code, snippet.doc) for snippet in snippets]))
            return candidates


def _read_cached_snippets(cache_path: Path, expected_ids: list[str]) -> dict[str, Snippet] | None:
    """Return None on a cache miss. Ids are hashes of the text, so they also detect a corrupt file."""
    try:
        snippets = [Snippet(*fields) for fields in json.loads(cache_path.read_bytes())]
    except (OSError, ValueError, TypeError):
        return None
    if [snippet.id for snippet in snippets] != expected_ids:
        return None
    return dict(zip(expected_ids, snippets, strict=True))


def _extract_wheel_snippets(
    wheel_path: Path, code_chars: list[int], doc_chars: list[int]
) -> dict[str, Snippet]:
    from codeprivacy.data.source.docstrings import extract_documented_functions

    with zipfile.ZipFile(wheel_path) as archive:
        return {
            snippet.id: snippet
            for name in archive.namelist()
            if name.endswith(".py") and not EXCLUDED_PATH_PATTERN.search(name)
            for snippet in extract_documented_functions(archive.read(name))
            if code_chars[0] <= len(snippet.code) <= code_chars[1]
            and doc_chars[0] <= len(snippet.doc) <= doc_chars[1]
        }
