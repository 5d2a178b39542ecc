"""The exact test: the sum of the published names' ranks among their candidates.

The key draws each name uniformly, after that mark's context and candidates are fixed. Unless a model depends
on the draws, its scores fix an order of the candidates in which the drawn one has a uniform rank, whatever
the earlier ranks were. The null distribution is therefore that of a sum of independent discrete uniforms.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.tools.mark.key_file import CANDIDATE_COUNT

SIGNIFICANCE_LEVEL = 0.05
CONFIDENCE_LEVEL = 0.95
MIN_MARK_COUNT = 20
MIN_P_VALUE = 1e-300  # a smaller one underflows

type RankArray = NDArray[np.int64]


@dataclass(frozen=True)
class RankTest:
    """The test of a key's ranks.

    Attributes:
        p_value: The null probability of a rank sum that is at most the observed one.
        auc: The fraction of the unpublished names that rank below their mark's published one.
        auc_interval: The 95% confidence interval of `auc`.
        rank_counts: The number of marks with each rank, from the best.
    """

    p_value: float
    auc: float
    auc_interval: tuple[float, float]
    rank_counts: list[int]


def compute_ranks(scores: FloatArray, drawn_indices: RankArray) -> RankArray:
    """Return the rank of each drawn candidate, from 1 for the highest score, or 0 if the mark has no order.

    Args:
        scores: Of shape (marks, candidates). A row has no order if it is constant or not finite.
        drawn_indices: The published candidate of each mark.
    """
    # Ties go to the lower index, which is as independent of the draw as the scores are.
    order = np.argsort(-scores, axis=1, kind="stable")
    ranks = 1 + (order == drawn_indices[:, None]).argmax(axis=1)
    has_order = np.isfinite(scores).all(axis=1) & (scores != scores[:, :1]).any(axis=1)
    return np.where(has_order, ranks, 0)


def run_rank_test(ranks: RankArray) -> RankTest | None:
    """Test the nonzero `ranks` against the uniform distribution, or return None if there are too few."""
    ranks = ranks[ranks > 0]
    if len(ranks) < MIN_MARK_COUNT:
        return None
    aucs = (CANDIDATE_COUNT - ranks) / (CANDIDATE_COUNT - 1)
    auc = float(aucs.mean())
    # One pseudo-observation at each extreme keeps the interval from collapsing when all ranks are equal.
    standard_error = np.append(aucs, [0, 1]).std(ddof=1) / np.sqrt(len(ranks))
    margin = float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, len(ranks) - 1) * standard_error)
    return RankTest(
        p_value=compute_rank_sum_p_value(int(ranks.sum()), len(ranks)),
        auc=auc,
        auc_interval=(max(0.0, auc - margin), min(1.0, auc + margin)),
        rank_counts=np.bincount(ranks, minlength=CANDIDATE_COUNT + 1)[1:].tolist(),
    )


def compute_rank_sum_p_value(rank_sum: int, mark_count: int) -> float:
    """Return the probability that `mark_count` uniform ranks sum to `rank_sum` or less."""
    # A uniform rank from 1 to 4 is 1 + low + 2 * high, for two independent fair bits.
    high_bit_counts = np.arange(mark_count + 1)
    max_low_bit_counts = rank_sum - mark_count - 2 * high_bit_counts
    bit_count = stats.binom(mark_count, 0.5)
    p_value = np.dot(bit_count.pmf(high_bit_counts), bit_count.cdf(max_low_bit_counts))
    return float(np.clip(p_value, MIN_P_VALUE, 1))
