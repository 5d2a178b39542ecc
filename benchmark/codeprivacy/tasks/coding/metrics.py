"""Computes Pass@k from each sample's verdict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import comb
from typing import Any

import numpy as np

from codeprivacy.results.bootstrap import (
    MetricsWithResamples,
    bootstrap_metrics,
    compute_ratios,
    estimate_proportion,
)
from codeprivacy.results.records import Estimate

DEFAULT_K_VALUES = (1, 5, 10, 100)


def compute_pass_at_k(sample_count: int, pass_count: int, k: int) -> float:
    """Return the probability that `k` of `sample_count` samples include one of the `pass_count` that pass.

    This is the unbiased estimator of Chen et al. (2021).
    """
    return 1 - comb(sample_count - pass_count, k) / comb(sample_count, k)


def compute_estimates(
    examples: Mapping[str, Sequence[Any]], k_values: Sequence[int] = DEFAULT_K_VALUES
) -> dict[str, Estimate]:
    """Return only the estimates of `compute_metrics(examples, k_values)`."""
    return compute_metrics(examples, k_values)[1]


def compute_metrics(
    examples: Mapping[str, Sequence[Any]], k_values: Sequence[int] = DEFAULT_K_VALUES
) -> MetricsWithResamples:
    """Return the bootstrap resamples and estimates of Pass@k, overall and for each of several languages.

    Args:
        examples: The `id`, `unit`, `language` and `verdict` of each sample. Whole units are resampled.
        k_values: The values of k. Those above any problem's sample count are skipped.
    """
    sample_counts = Counter(examples["id"])
    verdicts = zip(examples["id"], examples["verdict"], strict=True)
    pass_counts = Counter(problem_id for problem_id, verdict in verdicts if verdict == "passed")
    row_by_id = {problem_id: row for row, problem_id in enumerate(examples["id"])}
    problem_rows = [row_by_id[problem_id] for problem_id in sample_counts]
    languages = np.array([examples["language"][row] for row in problem_rows])
    units, unit_indices = np.unique([examples["unit"][row] for row in problem_rows], return_inverse=True)
    unit_count = len(units)

    mask_by_suffix = {"": np.ones(len(sample_counts))}
    if len(set(languages)) > 1:
        mask_by_suffix |= {f"_{language}": languages == language for language in np.unique(languages)}
    rates_by_k = {
        k: np.array(
            [
                compute_pass_at_k(count, pass_counts[problem_id], k)
                for problem_id, count in sample_counts.items()
            ]
        )
        for k in k_values
        if k <= min(sample_counts.values())
    }
    unit_sums = {}
    for suffix, mask in mask_by_suffix.items():
        for k, rates in rates_by_k.items():
            numerators = np.bincount(unit_indices, rates * mask, unit_count)
            denominators = np.bincount(unit_indices, mask, unit_count)
            unit_sums[f"pass_at_{k}{suffix}"] = [numerators, denominators]
    resamples = bootstrap_metrics(np.zeros(unit_count), lambda weights: compute_ratios(weights, unit_sums))
    return resamples, {key: estimate_proportion(values, unit_count) for key, values in resamples.items()}
