"""Paired significance tests between results, and the ranks that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from codeprivacy.results.bootstrap import FloatArray, estimate_interval
from codeprivacy.results.records import Estimate

SIGNIFICANCE_LEVEL = 0.05
MIN_VARIANCE = 1e-18


@dataclass(frozen=True)
class Comparison:
    """The difference in one metric between two results, and its two-sided p-value."""

    difference: Estimate
    p_value: float


@dataclass(frozen=True)
class PairwiseTests:
    """The paired tests between all of a board's results.

    Attributes:
        wins: Element [i, j] is whether result i is significantly better than result j.
        p_value_threshold: The largest significant p-value, after Holm's correction.
    """

    wins: NDArray[np.bool_]
    p_value_threshold: float


def run_paired_test(first: FloatArray, second: FloatArray) -> Comparison:
    """Test `first` minus `second`, which are two results' paired resamples of one metric."""
    differences = first - second
    [p_value] = _compute_p_values(differences[:1], differences[1:].var(keepdims=True))
    return Comparison(estimate_interval(differences), float(p_value))


def run_pairwise_tests(resamples: Sequence[FloatArray], is_ranked: Sequence[bool]) -> PairwiseTests:
    """Test every pair of results.

    Args:
        resamples: Each result's paired resamples of a metric for which higher is better.
        is_ranked: Whether each result is ranked. Holm's correction counts the pairs of ranked results only,
            so that an unranked one can't change a rank. The other pairs are held to the same threshold.
    """
    values = np.array(resamples)
    covariance = np.atleast_2d(np.cov(values[:, 1:], bias=True))
    variances = covariance.diagonal()
    differences = values[:, None, 0] - values[None, :, 0]
    p_values = _compute_p_values(differences, variances[:, None] + variances[None, :] - 2 * covariance)
    is_ranked_pair = np.triu(np.outer(is_ranked, is_ranked), 1)
    threshold = _compute_holm_threshold(p_values[is_ranked_pair])
    return PairwiseTests((differences > 0) & (p_values <= threshold), threshold)


def compute_ranks(resamples: Sequence[FloatArray], access_levels: Sequence[int]) -> list[int]:
    """Return one plus the number of significantly better results, Holm-corrected, for each result.

    Args:
        resamples: Each result's paired resamples of a metric for which higher is better.
        access_levels: Each result's access level. A better result only counts if its level is no higher.
    """
    if not resamples:
        return []
    wins = run_pairwise_tests(resamples, [True] * len(resamples)).wins
    return compute_ranks_from_wins(wins, access_levels)


def compute_ranks_from_wins(wins: NDArray[np.bool_], access_levels: Sequence[int]) -> list[int]:
    """Return one plus each result's losses in `wins` to results whose `access_levels` value is no higher."""
    levels = np.array(access_levels)
    loss_counts = (wins & (levels[:, None] <= levels[None, :])).sum(axis=0)
    return (1 + loss_counts).tolist()


def _compute_holm_threshold(p_values: FloatArray) -> float:
    """Return the level at which Holm's procedure stops. It rejects exactly the `p_values` up to it."""
    for index, p_value in enumerate(np.sort(p_values)):
        level = SIGNIFICANCE_LEVEL / (len(p_values) - index)
        if p_value > level:
            return level
    return SIGNIFICANCE_LEVEL


def _compute_p_values(differences: FloatArray, variances: FloatArray) -> FloatArray:
    # A normal approximation: 1,000 resamples can't resolve the small p-values that Holm's correction needs.
    # SciPy's erfc would add a quarter of a second of imports to every command that prints ranks.
    return np.vectorize(math.erfc)(np.abs(differences) / np.sqrt(2 * np.maximum(variances, MIN_VARIANCE)))
