"""Detects near-duplicate functions across data sets that format code differently."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from datasketch import MinHash
from numpy.typing import NDArray

from codeprivacy.data.duplicates import MINHASH_PERMUTATIONS, NEAR_DUPLICATE_SIMILARITY, compute_shingles

# The Jaccard similarity from which two functions with the same name are duplicates.
SAME_NAME_SIMILARITY = 0.3
# A name that more functions share is no evidence of duplication.
MAX_FUNCTIONS_PER_NAME = 50
# Retrieves a pair at the similarity threshold with probability 0.99.
HASHES_PER_BAND = 4
# 3.4 standard errors of the MinHash estimate.
SIMILARITY_MARGIN = 0.15
LITERAL_OR_COMMENT_PATTERN = re.compile(
    r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*[']'''
    r"|#.*|(?<![\w)\]] )//.*|/\*[\s\S]*?\*/|\b(?:str|num)_(?!\w)"
)
SUBWORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def normalize_code(code: str) -> str:
    """Return what every data set's formatting preserves of `code`: its identifiers' lower-case subwords."""
    return " ".join(SUBWORD_PATTERN.findall(LITERAL_OR_COMMENT_PATTERN.sub(" ", code))).lower()


class OverlapIndex:
    """An LSH index of `codes`, stored as one sorted array. datasketch's index needs ten times the memory."""

    def __init__(self, codes: Sequence[str]) -> None:
        self._codes = codes
        self._empty_minhash = MinHash(num_perm=MINHASH_PERMUTATIONS, hashfunc=zlib.crc32)
        rng = np.random.default_rng(0)
        self._band_multipliers = rng.integers(2**63, size=MINHASH_PERMUTATIONS, dtype=np.uint64) | 1
        self._signatures = np.empty((len(codes), MINHASH_PERMUTATIONS), np.uint32)
        self._indices_by_name: dict[str, list[int]] = defaultdict(list)

        band_count = MINHASH_PERMUTATIONS // HASHES_PER_BAND
        band_hashes = np.empty((len(codes), band_count), np.uint64)
        for index, code in enumerate(codes):
            self._signatures[index] = self._compute_signature(compute_shingles(normalize_code(code)))
            band_hashes[index] = self._compute_band_hashes(self._signatures[index])
            self._indices_by_name[_get_normalized_name(code)].append(index)
        order = band_hashes.ravel().argsort()
        self._sorted_band_hashes = band_hashes.ravel()[order]
        self._band_code_indices = (order // band_count).astype(np.uint32)

    def find_duplicates(self, code: str) -> list[int]:
        """Return the indices of near-duplicates of `code`. The same name lowers the similarity threshold."""
        shingles = compute_shingles(normalize_code(code))
        signature = self._compute_signature(shingles)

        def select_similar(candidates: list[int], min_similarity: float) -> set[int]:
            if not candidates:
                return set()
            estimates = (self._signatures[candidates] == signature).mean(axis=1)
            shortlist = np.asarray(candidates)[estimates >= min_similarity - SIMILARITY_MARGIN]
            matches = set()
            for index in shortlist.tolist():
                candidate_shingles = compute_shingles(normalize_code(self._codes[index]))
                if len(shingles & candidate_shingles) >= min_similarity * len(shingles | candidate_shingles):
                    matches.add(index)
            return matches

        duplicates = select_similar(self._find_band_collisions(signature), NEAR_DUPLICATE_SIMILARITY)
        same_name_indices = self._indices_by_name.get(_get_normalized_name(code), [])
        if len(same_name_indices) <= MAX_FUNCTIONS_PER_NAME:
            duplicates |= select_similar(same_name_indices, SAME_NAME_SIMILARITY)
        return sorted(duplicates)

    def _find_band_collisions(self, signature: NDArray[np.uint32]) -> list[int]:
        band_hashes = self._compute_band_hashes(signature)
        starts = self._sorted_band_hashes.searchsorted(band_hashes).tolist()
        ends = self._sorted_band_hashes.searchsorted(band_hashes, "right").tolist()
        buckets = [
            self._band_code_indices[start:end] for start, end in zip(starts, ends, strict=True) if end > start
        ]
        return np.unique(np.concatenate(buckets)).tolist() if buckets else []

    def _compute_signature(self, shingles: set[bytes]) -> NDArray[np.uint32]:
        minhash = self._empty_minhash.copy()
        minhash.update_batch(shingles)
        return minhash.hashvalues.astype(np.uint32)

    def _compute_band_hashes(self, signature: NDArray[np.uint32]) -> NDArray[np.uint64]:
        products = np.multiply(signature, self._band_multipliers)
        return products.reshape(-1, HASHES_PER_BAND).sum(axis=1, dtype=np.uint64)


def _get_normalized_name(code: str) -> str:
    return normalize_code(code.partition("(")[0])
