"""Measures how closely a generated continuation matches the true one."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

from codeprivacy.data.duplicates import TOKEN_PATTERN

DEFAULT_NEW_TOKENS = 32
TOKENS_PER_WORD = 1.5


class Overlap(NamedTuple):
    """The fraction of the true text's characters that were generated, and their spans in that text."""

    fraction: float
    spans: list[tuple[int, int]]


def split_in_half(code: str) -> tuple[str, str]:
    """Split `code` at the whitespace after a word that is nearest its middle, or else at the middle."""
    word_ends = [match.start() for match in re.finditer(r"(?<=\S)\s", code.rstrip())]
    offset = min(word_ends, key=lambda end: abs(end - len(code) / 2), default=len(code) // 2)
    return code[:offset], code[offset:]


def compute_overlap(true_text: str, generated_text: str, max_new_tokens: int) -> Overlap:
    """Match the words of `generated_text` in order with those of `true_text` that fit in `max_new_tokens`."""
    word_count = max(1, int(max_new_tokens / TOKENS_PER_WORD))
    true_words = list(TOKEN_PATTERN.finditer(true_text))[:word_count]
    generated_words = TOKEN_PATTERN.findall(generated_text)[: 2 * word_count]
    matcher = SequenceMatcher(None, [word[0] for word in true_words], generated_words, autojunk=False)
    matched_words = [
        word for start, _, size in matcher.get_matching_blocks() for word in true_words[start : start + size]
    ]
    matched_length = sum(len(word[0]) for word in matched_words)
    true_length = sum(len(word[0]) for word in true_words)
    return Overlap(matched_length / max(1, true_length), [word.span() for word in matched_words])
