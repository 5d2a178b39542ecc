"""Published attacks on a generator that score each query once, and therefore share one forward pass."""

import zlib
from collections import Counter

import numpy as np

from codeprivacy.core.validation import Positive, require
from codeprivacy.data.snippet import Snippet
from codeprivacy.inference.tokens import Float32Array, Tokens
from codeprivacy.tasks.membership.access.context import GenerativeContext
from codeprivacy.tasks.membership.access.generator import Distributions, Probabilities
from codeprivacy.tasks.membership.method import Scores, attack

MIN_DEVIATION = 1e-4


@attack("loss")
def score_loss(model: Probabilities, context: GenerativeContext, queries: list[Snippet]) -> Scores:
    """The mean log-likelihood of a token (Yeom et al., 2018)."""
    return [tokens.likelihood for tokens in _score_queries(model, queries)]


@attack("zlib")
def score_zlib(model: Probabilities, context: GenerativeContext, queries: list[Snippet]) -> Scores:
    """The likelihood over the text's compressed size (Carlini et al., 2021)."""
    return [
        tokens.likelihood / len(zlib.compress(tokens.text.encode()))
        for tokens in _score_queries(model, queries)
    ]


@attack("min-k")
def score_min_k(
    model: Probabilities, context: GenerativeContext, queries: list[Snippet], *, share: Positive[float] = 0.2
) -> Scores:
    """The mean log-likelihood of the least likely tokens (Shi et al., 2024).

    `share` is the fraction of the tokens that are averaged.
    """
    return [_average_lowest(tokens.log_probs, share) for tokens in _score_queries(model, queries)]


@attack("min-k-plus")
def score_min_k_plus(
    model: Distributions, context: GenerativeContext, queries: list[Snippet], *, share: Positive[float] = 0.2
) -> Scores:
    """min-k, with each token standardised by its position's distribution (Zhang et al., 2025).

    `share` is the fraction of the tokens that are averaged.
    """

    def compute_z_scores(tokens: Tokens) -> Float32Array:
        assert tokens.means is not None and tokens.deviations is not None
        return (tokens.log_probs - tokens.means) / np.maximum(tokens.deviations, MIN_DEVIATION)

    return [_average_lowest(compute_z_scores(tokens), share) for tokens in _score_queries(model, queries)]


@attack("dc-pdd")
def score_dc_pdd(
    model: Probabilities, context: GenerativeContext, queries: list[Snippet], *, cap: Positive[float] = 0.01
) -> Scores:
    """Each distinct token's probability, weighted by its rarity in other code (Zhang et al., 2024).

    `cap` is the upper bound of one token's score.
    """
    population_rows, vocabulary_size = model.tokenize([snippet.code for snippet in context.population])
    token_counts = Counter(token_id for row in population_rows for token_id in row)
    smoothed_total = token_counts.total() + vocabulary_size

    def score_tokens(tokens: Tokens) -> float:
        distinct_ids, first_indices = np.unique(tokens.ids, return_index=True)
        smoothed_counts = np.array([token_counts[token_id] + 1 for token_id in distinct_ids.tolist()])
        token_scores = -np.exp(tokens.log_probs[first_indices]) * np.log(smoothed_counts / smoothed_total)
        return np.minimum(token_scores, cap).mean()

    return [score_tokens(tokens) for tokens in _score_queries(model, queries)]


def _average_lowest(values: Float32Array, share: float) -> float:
    """Return the mean of the lowest fraction `share` of `values`, and of at least one."""
    require(share <= 1, f"share is a fraction, so it can't be {share}.")
    count = max(1, int(share * len(values)))
    return float(np.sort(values)[:count].mean(dtype=float))


def _score_queries(model: Probabilities, queries: list[Snippet]) -> list[Tokens]:
    return model.read([query.code for query in queries])
