"""Our attack on a generator.

Training raises a word's probability either because its function is a member, or because other training code
uses the same idiom. This attack predicts the second effect from population code, and scores the residual.
"""

from collections.abc import Hashable, Sequence
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from codeprivacy.core.validation import Positive
from codeprivacy.data.snippet import Snippet
from codeprivacy.data.source.syntax import Role, Word, words
from codeprivacy.inference.tokens import IntArray
from codeprivacy.results.bootstrap import FloatArray, encode_categories
from codeprivacy.tasks.membership.access.context import GenerativeContext
from codeprivacy.tasks.membership.access.generator import Probabilities
from codeprivacy.tasks.membership.attacks.word_gains import (
    WordGains,
    compute_log_gain_ratio,
    compute_word_gains,
)
from codeprivacy.tasks.membership.method import Scores, attack

WORD_ROLES = get_args(Role)
NGRAM_PADDING = ("", "")


@attack("beyond-idiom")
def score_beyond_idiom(
    model: Probabilities,
    context: GenerativeContext,
    queries: list[Snippet],
    *,
    population: Positive[int] = 1000,
) -> Scores:
    """The log ratio of word gains to losses against the reference, less what syntax and idiom predict.

    `population` is the number of functions that the predictor is fitted on.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    population_snippets = context.population[:population]
    codes = [snippet.code for snippet in population_snippets + queries]
    scored_codes = zip(codes, model.read(codes), context.reference.read(codes), strict=True)
    function_gains = [
        compute_word_gains(words(code), target_tokens, reference_tokens)
        for code, target_tokens, reference_tokens in scored_codes
    ]
    word_counts = np.array([len(gains.words) for gains in function_gains])
    function_indices = np.repeat(range(len(function_gains)), word_counts)
    gain_values = np.concatenate([gains.values for gains in function_gains])
    is_population = function_indices < len(population_snippets)

    feature_blocks = [np.concatenate([_compute_syntax_features(gains) for gains in function_gains])]
    ngram_rows = [row for gains in function_gains for row in _list_ngrams(gains.words)]
    for ngrams in zip(*ngram_rows, strict=True):
        feature_blocks.append(_compute_ngram_features(ngrams, gain_values, function_indices, is_population))
    features = np.hstack(feature_blocks)

    predictor = HistGradientBoostingRegressor(min_samples_leaf=100, early_stopping=False, random_state=0)
    predictor.fit(features[is_population], gain_values[is_population])
    residuals = gain_values - predictor.predict(features)
    function_residuals = np.split(residuals, word_counts.cumsum()[:-1])
    log_ratios = np.array([compute_log_gain_ratio(values) for values in function_residuals])
    return (log_ratios * np.sqrt(word_counts))[len(population_snippets) :]


def _compute_syntax_features(gains: WordGains) -> FloatArray:
    """Return each word's syntactic features, and the reference's log-probability of it and its neighbours."""
    rows = [(WORD_ROLES.index(word.role), word.repeated, word.start, len(word.text)) for word in gains.words]
    padded_log_probs = np.pad(gains.others, 1)
    previous_log_probs = padded_log_probs[:-2]
    next_log_probs = padded_log_probs[2:]
    return np.column_stack([np.reshape(rows, (-1, 4)), gains.others, previous_log_probs, next_log_probs])


def _list_ngrams(function_words: list[Word]) -> list[tuple[Hashable, ...]]:
    """Return the n-grams that end at each word: literal ones, and ones with names replaced by their roles."""
    texts = [*NGRAM_PADDING, *(word.text for word in function_words)]
    abstractions = [*NGRAM_PADDING, *(_abstract_word(word) for word in function_words)]
    return [
        (
            texts[index],
            tuple(texts[index - 1 : index + 1]),
            tuple(texts[index - 2 : index + 1]),
            tuple(abstractions[index - 2 : index + 1]),
            (texts[index - 1], abstractions[index]),
        )
        for index in range(len(NGRAM_PADDING), len(texts))
    ]


def _abstract_word(word: Word) -> Hashable:
    return word.text if word.role in ("keyword", "punctuation") else (word.role, word.repeated)


def _compute_ngram_features(
    ngrams: Sequence[Hashable],
    gain_values: FloatArray,
    function_indices: IntArray,
    is_population: NDArray[np.bool_],
) -> FloatArray:
    """Return the smoothed mean gain and the count of each word's n-gram in the other population functions."""
    ngram_ids = encode_categories(ngrams)
    pair_keys = ngram_ids * (function_indices.max() + 1) + function_indices
    _, pair_ids = np.unique(pair_keys, return_inverse=True)

    def sum_over_other_functions(weights: FloatArray | NDArray[np.bool_]) -> FloatArray:
        totals = np.bincount(ngram_ids, weights)[ngram_ids]
        return np.asarray(totals - np.bincount(pair_ids, weights)[pair_ids], dtype=float)

    gain_sums = sum_over_other_functions(gain_values * is_population)
    counts = sum_over_other_functions(is_population)
    return np.column_stack([gain_sums / (counts + 1), counts])
