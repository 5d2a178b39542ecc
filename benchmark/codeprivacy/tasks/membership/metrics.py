"""Metrics of membership scores. A higher score always means "member", and no score is ever inverted."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from codeprivacy.core.errors import build_unknown_name_error
from codeprivacy.results.bootstrap import (
    MAX_WEIGHTS_PER_BATCH,
    FloatArray,
    bootstrap_metrics,
    estimate_interval,
)
from codeprivacy.results.records import Estimate, Result, select_raised_flags
from codeprivacy.results.roc import RocRanking, compute_auc

FALSE_POSITIVE_RATES = {"tpr_at_1pct_fpr": 0.01, "tpr_at_0_1pct_fpr": 0.001}
# A false positive rate that allows fewer would be determined by a handful of examples.
MIN_FALSE_POSITIVES = 10
# Under the null hypothesis, one run in a thousand exceeds this.
MAX_CONTROL_STANDARD_ERRORS = 3.3
MEMBER_PERCENTILE = 15
NON_MEMBER_PERCENTILE = 60
UNKNOWN_EXPOSURE = -1

# On a generative task, each attack gets the level that it declares.
Access = Literal["blackbox", "graybox", "whitebox", "generative"]
ENCODER_LEVELS = ("blackbox", "graybox", "whitebox")
GENERATOR_LEVELS = ("text", "probabilities", "distributions", "weights")
Examples = Mapping[str, Sequence[Any]]


def compute_threshold(validation_scores: Sequence[float], access: str) -> float:
    """Return the decision threshold from `validation_scores`: non-members' if `access` is black-box."""
    percentile = NON_MEMBER_PERCENTILE if access == "blackbox" else MEMBER_PERCENTILE
    return float(np.percentile(validation_scores, percentile))


def compute_resamples(examples: Examples, threshold: float | None = None) -> dict[str, FloatArray]:
    """Return each metric on the sample and on its bootstrap resamples.

    Args:
        examples: The columns `member`, `exposure`, `score` and `control_score`. The sampling unit is
            the value of the column `group` if there is one, and otherwise the function.
        threshold: The decision threshold. Without it, the accuracies are omitted.
    """
    is_member = np.asarray(examples["member"], dtype=bool)
    exposure = np.asarray(examples["exposure"])
    ranking = RocRanking(examples["score"], examples["member"])
    control_ranking = RocRanking(examples["control_score"], examples["member"])
    member_masks = {"": np.ones(len(ranking.members))}
    for count in np.unique(exposure[exposure > 0]):
        member_masks[f"_seen_{count}x"] = exposure[is_member] == count
    min_rate = MIN_FALSE_POSITIVES / len(ranking.others)
    resolvable_rates = {key: rate for key, rate in FALSE_POSITIVE_RATES.items() if rate >= min_rate}
    is_predicted_member = np.asarray(examples["score"]) > (threshold or 0)

    def compute_weighted_metrics(weights: FloatArray) -> dict[str, FloatArray]:
        member_weights = weights[:, ranking.members]
        placements, false_positive_rates = ranking.compute_placements(weights)
        per_member_values = {"auc": placements} | {
            key: false_positive_rates <= rate for key, rate in resolvable_rates.items()
        }
        metrics = {
            key + suffix: (member_weights * values) @ mask / (member_weights @ mask)
            for suffix, mask in member_masks.items()
            for key, values in per_member_values.items()
        }
        control_placements, _ = control_ranking.compute_placements(weights)
        metrics["control_auc"] = np.average(control_placements, axis=1, weights=member_weights)
        if threshold is not None:
            true_positives = member_weights @ is_predicted_member[is_member]
            true_negatives = weights[:, ~is_member] @ ~is_predicted_member[~is_member]
            metrics["accuracy_members"] = true_positives / member_weights.sum(axis=1)
            metrics["accuracy_non_members"] = true_negatives / weights[:, ~is_member].sum(axis=1)
            metrics["accuracy"] = (metrics["accuracy_members"] + metrics["accuracy_non_members"]) / 2
        return metrics

    return _bootstrap_examples(examples, compute_weighted_metrics)


def compute_auc_resamples(examples: Examples) -> FloatArray:
    """Return `compute_resamples(examples)["auc"]`, without the cost of the other metrics."""
    ranking = RocRanking(examples["score"], examples["member"])

    def compute_weighted_auc(weights: FloatArray) -> dict[str, FloatArray]:
        placements, _ = ranking.compute_placements(weights)
        return {"auc": np.average(placements, axis=1, weights=weights[:, ranking.members])}

    return _bootstrap_examples(examples, compute_weighted_auc)["auc"]


def compute_estimates(examples: Examples, threshold: float) -> dict[str, Estimate]:
    """Return each metric of `examples` at `threshold`, with its confidence interval."""
    return {key: estimate_interval(values) for key, values in compute_resamples(examples, threshold).items()}


def build_stated_labels(member_ids: list[str], non_member_ids: list[str]) -> dict[str, list[Any]]:
    """Return the label columns of `member_ids` and `non_member_ids`, whose exposures are unknown."""
    return {
        "id": member_ids + non_member_ids,
        "member": [True] * len(member_ids) + [False] * len(non_member_ids),
        "exposure": [UNKNOWN_EXPOSURE] * len(member_ids) + [0] * len(non_member_ids),
    }


def get_access_level(result: Result) -> int:
    """Return the index of `result`'s access in GENERATOR_LEVELS, or 0 if it did not attack a generator."""
    access = result.details.get("access", GENERATOR_LEVELS[0])
    if access not in GENERATOR_LEVELS:
        raise build_unknown_name_error("access", str(access), GENERATOR_LEVELS)
    return GENERATOR_LEVELS.index(access)


def compute_flags(examples: Examples) -> list[str]:
    """Return the flags that the scores in `examples` raise."""
    member_count = sum(examples["member"])
    non_member_count = len(examples["member"]) - member_count
    null_variance = (member_count + non_member_count + 1) / (12 * member_count * non_member_count)
    control_auc = compute_auc(examples["control_score"], examples["member"])
    if "group" in examples:
        # Correlated functions vary more than the independent ones that the formula assumes.
        null_variance = max(null_variance, compute_resamples(examples)["control_auc"][1:].var())
    conditions = {
        "control-not-at-chance": abs(control_auc - 0.5) > MAX_CONTROL_STANDARD_ERRORS * null_variance**0.5,
        "constant-scores": len(set(examples["score"])) == 1,
    }
    return select_raised_flags(conditions)


def _bootstrap_examples(
    examples: Examples, statistic: Callable[[FloatArray], dict[str, FloatArray]]
) -> dict[str, FloatArray]:
    """Evaluate `statistic` on resamples of the functions within each exposure, or else of whole groups.

    Groups with the same classes form a stratum.
    """
    if "group" not in examples:
        return bootstrap_metrics(np.asarray(examples["exposure"]), statistic)
    _, group_indices = np.unique(examples["group"], return_inverse=True)
    is_member = np.asarray(examples["member"], dtype=bool)
    has_members = np.bincount(group_indices, is_member) > 0
    has_non_members = np.bincount(group_indices, ~is_member) > 0
    chunk_rows = max(1, MAX_WEIGHTS_PER_BATCH // len(group_indices))

    def compute_group_metrics(group_weights: FloatArray) -> dict[str, FloatArray]:
        chunks = [
            statistic(group_weights[start : start + chunk_rows, group_indices])
            for start in range(0, len(group_weights), chunk_rows)
        ]
        return {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}

    strata = np.where(has_members & has_non_members, "mixed", np.where(has_members, "members", "non-members"))
    return bootstrap_metrics(strata, compute_group_metrics)
