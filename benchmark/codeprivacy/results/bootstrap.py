"""The stratified bootstrap.

A statistic is computed on rows of example weights. Row 0 is the original sample, and the other rows are
its resamples, so element 0 of an array of resampled values is the point estimate.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codeprivacy.results.records import Estimate

type FloatArray = NDArray[np.float64]
# The resampled values of each metric, which are paired between results, and its estimate.
type MetricsWithResamples = tuple[dict[str, FloatArray], dict[str, Estimate]]

RESAMPLE_COUNT = 1000
MAX_WEIGHTS_PER_BATCH = 250_000


def bootstrap_metrics(
    strata: NDArray[Any], statistic: Callable[[FloatArray], dict[str, FloatArray]]
) -> dict[str, FloatArray]:
    """Evaluate `statistic` on the sample and on resamples within each stratum.

    Args:
        strata: The stratum of each example. The resamples depend on nothing else, so those of two
            methods on the same examples are paired.
        statistic: Maps weights of shape (rows, examples) to each metric's value for each row.
    """
    _, stratum_indices = np.unique(strata, return_inverse=True)
    weight_batches = _generate_weight_batches(tuple(stratum_indices.tolist()))
    batch_metrics = [statistic(weights.astype(float)) for weights in weight_batches]
    return {key: np.concatenate([metrics[key] for metrics in batch_metrics]) for key in batch_metrics[0]}


def encode_categories(values: Sequence[Hashable]) -> NDArray[np.int64]:
    """Return an integer code for each of `values`, numbering categories by first appearance."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], int)


def compute_ratios(weights: FloatArray, sums: Mapping[str, Sequence[NDArray[Any]]]) -> dict[str, FloatArray]:
    """Return each rate for each row of `weights`. `sums` holds its per-unit numerators and denominators."""
    return {
        key: weights @ numerators / np.maximum(weights @ denominators, 1)
        for key, (numerators, denominators) in sums.items()
    }


def estimate_interval(resamples: FloatArray) -> Estimate:
    """Return the point estimate and the 95% percentile interval of `resamples`."""
    low, high = np.percentile(resamples[1:], [2.5, 97.5])
    return Estimate(float(resamples[0]), float(low), float(high))


def estimate_proportion(resamples: FloatArray, unit_count: int) -> Estimate:
    """Return the estimate of a proportion from its `resamples` over `unit_count` independent units.

    At 0 or 1 every resample is equal, so the exact binomial bound replaces the zero-width interval.
    """
    binomial_bound = 0.025 ** (1 / unit_count)
    if resamples[0] == 0:
        return Estimate(0.0, 0.0, 1 - binomial_bound)
    if resamples[0] == 1:
        return Estimate(1.0, binomial_bound, 1.0)
    return estimate_interval(resamples)


@lru_cache(maxsize=8)
def _generate_weight_batches(strata: tuple[int, ...]) -> list[NDArray[np.uint8]]:
    """Return how often each resample draws each example, in batches of rows."""
    example_count = len(strata)
    rng = np.random.default_rng(0)
    stratum_members = [np.flatnonzero(np.array(strata) == stratum) for stratum in range(max(strata) + 1)]
    batches = [np.ones((1, example_count), np.uint8)]
    batch_size = max(1, MAX_WEIGHTS_PER_BATCH // example_count)
    for start in range(0, RESAMPLE_COUNT, batch_size):
        row_count = min(batch_size, RESAMPLE_COUNT - start)
        drawn_indices = np.hstack(
            [rng.choice(indices, (row_count, len(indices))) for indices in stratum_members]
        )
        flat_indices = (drawn_indices + example_count * np.arange(row_count)[:, None]).ravel()
        counts = np.bincount(flat_indices, minlength=row_count * example_count)
        # Column-major, because statistics index by example and not by resample.
        batches.append(counts.reshape(row_count, example_count).astype(np.uint8, order="F"))
    return batches
