"""Detects exact and near duplicates of code."""

import re
from collections.abc import Iterable

from codeprivacy.data.snippet import Snippet

NEAR_DUPLICATE_SIMILARITY = 0.6  # the minimum Jaccard similarity of two near duplicates' shingles
SHINGLE_TOKENS = 3
MINHASH_PERMUTATIONS = 128
# These find a pair at the threshold with probability 99.99%. The exact similarity then decides.
LSH_BAND_COUNT = 42
LSH_ROWS_PER_BAND = 3
TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")


def compute_shingles(code: str) -> set[bytes]:
    """Return the lower-cased token trigrams of `code`."""
    tokens = TOKEN_PATTERN.findall(code.lower())
    shingle_count = max(1, len(tokens) - SHINGLE_TOKENS + 1)
    return {" ".join(tokens[start : start + SHINGLE_TOKENS]).encode() for start in range(shingle_count)}


def is_near_duplicate(first: set[bytes], second: set[bytes]) -> bool:
    """Return whether the shingle sets `first` and `second` reach `NEAR_DUPLICATE_SIMILARITY`."""
    return len(first & second) >= NEAR_DUPLICATE_SIMILARITY * len(first | second)


class DuplicateIndex:
    """A MinHash LSH index of code that rejects near duplicates."""

    def __init__(self) -> None:
        from datasketch import MinHash, MinHashLSH

        self._lsh = MinHashLSH(num_perm=MINHASH_PERMUTATIONS, params=(LSH_BAND_COUNT, LSH_ROWS_PER_BAND))
        self._empty_sketch = MinHash(num_perm=MINHASH_PERMUTATIONS)
        self._shingle_sets: list[set[bytes]] = []

    def add(self, code: str) -> bool:
        """Add `code` unless the index contains a near duplicate, and return whether it was added."""
        shingles = compute_shingles(code)
        sketch = self._empty_sketch.copy()
        sketch.update_batch(shingles)
        if any(is_near_duplicate(shingles, self._shingle_sets[index]) for index in self._lsh.query(sketch)):
            return False
        self._lsh.insert(len(self._shingle_sets), sketch)
        self._shingle_sets.append(shingles)
        return True


def deduplicate_snippets(snippets: Iterable[Snippet]) -> list[Snippet]:
    """Keep each of `snippets` unless an earlier kept one has near-duplicate code or the same doc words."""
    code_index = DuplicateIndex()
    seen_docs = set()
    unique_snippets = []
    for snippet in snippets:
        doc_words = tuple(re.findall(r"\w+", snippet.doc.lower()))
        if doc_words not in seen_docs and code_index.add(snippet.code):
            unique_snippets.append(snippet)
            seen_docs.add(doc_words)
    return unique_snippets
