"""The three code characteristics that the membership paper plots against an attack's score."""

import keyword
from collections.abc import Sequence
from typing import Any

from codeprivacy.data.duplicates import TOKEN_PATTERN

TRAITS = {"length": "Code length (tokens)", "reserved_words": "Reserved words", "tfidf": "Mean TF-IDF"}
JAVA_KEYWORDS = """
abstract assert boolean break byte case catch char class const continue default do double else enum
extends final finally float for goto if implements import instanceof int interface long native new package
private protected public return short static strictfp super switch synchronized this throw throws transient
try void volatile while
"""
KEYWORDS_BY_LANGUAGE = {"python": set(keyword.kwlist), "java": set(JAVA_KEYWORDS.split())}


def compute_traits(codes: Sequence[str], language: str) -> dict[str, list[Any]]:
    """Return a column for each key of TRAITS, with a row for each of `codes`, written in `language`.

    `tfidf` is the mean weight of a function's distinct tokens, after L2 normalisation.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer

    weights = TfidfVectorizer(analyzer=TOKEN_PATTERN.findall).fit_transform(codes)
    token_lists = [TOKEN_PATTERN.findall(code) for code in codes]
    keywords = KEYWORDS_BY_LANGUAGE[language]
    return {
        "length": [len(tokens) for tokens in token_lists],
        "reserved_words": [sum(token in keywords for token in tokens) for tokens in token_lists],
        "tfidf": (weights.sum(axis=1).A1 / weights.getnnz(axis=1)).round(4).tolist(),
    }
