"""Per-word gains: how much higher a word's log-probability is under one model than under a reference."""

import math
from typing import NamedTuple

import numpy as np

from codeprivacy.data.source.syntax import Word
from codeprivacy.inference.tokens import Tokens
from codeprivacy.results.bootstrap import FloatArray

# Added to the numerator and the denominator of the gain ratio.
SMOOTHING_NATS = 3.0


class WordGains(NamedTuple):
    """The scored words of one function.

    Attributes:
        words: The words that both models scored.
        others: Their log-probabilities under the reference model.
        values: Their log-probabilities under the target, minus `others`.
    """

    words: list[Word]
    others: FloatArray
    values: FloatArray


def compute_word_gains(code_words: list[Word], target_tokens: Tokens, reference_tokens: Tokens) -> WordGains:
    """Return the gain of each of `code_words` from `reference_tokens` to `target_tokens`.

    Words, unlike tokens, are the same for every model. The function's name is excluded: it has no context,
    so its probability shows only how a model starts a text.
    """
    target_log_probs = _sum_log_probs_by_word(code_words, target_tokens)
    reference_log_probs = _sum_log_probs_by_word(code_words, reference_tokens)
    is_scored = ~np.isnan(target_log_probs + reference_log_probs)
    kept_indices = np.flatnonzero(is_scored & [word.role != "title" for word in code_words])
    return WordGains(
        [code_words[index] for index in kept_indices],
        reference_log_probs[kept_indices],
        (target_log_probs - reference_log_probs)[kept_indices],
    )


def compute_log_gain_ratio(gains: FloatArray) -> float:
    """Return the smoothed log ratio of the positive `gains` to the negative ones.

    Training on similar code raises some words and lowers others. Training on this code lowers almost none.
    """
    total_gain = gains[gains > 0].sum()
    total_loss = -gains[gains < 0].sum()
    return math.log((total_gain + SMOOTHING_NATS) / (total_loss + SMOOTHING_NATS))


def _sum_log_probs_by_word(code_words: list[Word], tokens: Tokens) -> FloatArray:
    """Return the total log-probability of the `tokens` that end in each word, or NaN if none does."""
    word_starts = np.array([word.start for word in code_words])
    word_ends = np.array([word.end for word in code_words])
    word_indices = np.searchsorted(word_starts, tokens.ends, side="left") - 1
    ends_in_word = (word_indices >= 0) & (tokens.ends <= word_ends[word_indices])
    sums = np.bincount(word_indices[ends_in_word], tokens.log_probs[ends_in_word], len(code_words))
    counts = np.bincount(word_indices[ends_in_word], minlength=len(code_words))
    return np.where(counts > 0, sums, np.nan)
