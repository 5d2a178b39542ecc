from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from codeprivacy import BenchError, compare, ranks, read_record
from codeprivacy.results.roc import compute_auc
from codeprivacy.tasks.membership.metrics import (
    compute_auc_resamples,
    compute_estimates,
    compute_flags,
    compute_resamples,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

STORED_RECORD_PATH = Path(__file__).parent / "record-format-1.json"


def build_examples(scores, labels, control_scores=None):
    if control_scores is None:
        control_scores = np.zeros(len(scores))
    exposure = np.array(labels, int)
    return {"score": scores, "member": labels, "exposure": exposure, "control_score": control_scores}


def sample_scores(member_shift, seed, member_count=400, non_member_count=1200):
    """Return standard normal scores, with the members' raised by `member_shift`, and their labels."""
    labels = np.arange(member_count + non_member_count) < member_count
    return np.random.default_rng(seed).normal(size=len(labels)) + member_shift * labels, labels


def test_copies_within_a_group_do_not_narrow_the_interval():
    scores, labels = sample_scores(1, 0, 50, 50)
    copies = build_examples(scores.repeat(9), labels.repeat(9))

    def compute_width(examples):
        auc = compute_estimates(examples, 0)["auc"]
        return auc.high - auc.low

    expected_width = compute_width(build_examples(scores, labels))
    assert compute_width(copies) == pytest.approx(expected_width / 3, rel=0.2)
    assert compute_width(copies | {"group": np.arange(100).repeat(9)}) == pytest.approx(
        expected_width, rel=0.2
    )


def test_control_flag_allows_for_correlation_within_groups():
    labels = (np.arange(20) < 10).repeat(50)
    scores = np.array([*range(1, 11), *range(10)]).repeat(50)  # AUC 0.595, from 20 independent values.
    examples = build_examples(scores, labels, control_scores=scores)
    assert compute_flags(examples) == ["control-not-at-chance"]
    assert compute_flags(examples | {"group": np.arange(20).repeat(50)}) == []


@given(st.lists(st.integers(0, 7), min_size=30, max_size=30))
@settings(max_examples=10)
def test_groups_change_no_point_estimate(groups):
    examples = build_examples(*sample_scores(1, 0, 10, 20))
    expected = compute_estimates(examples, 0.5)
    for key, actual in compute_estimates(examples | {"group": groups}, 0.5).items():
        assert actual.value == pytest.approx(expected[key].value)
        assert 0 <= actual.low <= actual.high <= 1 + 1e-9


def build_result(scores, labels, flags=(), **changes):
    [stored] = read_record(STORED_RECORD_PATH)
    return replace(stored, examples=build_examples(scores, labels), flags=list(flags), **changes)


def test_tied_scores_give_chance_auc_in_any_order():
    for pairs in permutations([(9, True), (9, False), (5, True), (5, False)]):
        assert compute_auc(*zip(*pairs, strict=True)) == 0.5


def test_auc_below_chance_is_not_inverted():
    assert compute_auc([1, 2, 3, 4], [True, False, True, False]) == 0.25


def test_auc_of_one_class_is_an_error():
    with pytest.raises(BenchError, match="one class"):
        compute_auc([1, 2], [True, True])


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=40))
def test_auc_equals_scikit_learn(pairs):
    scores, labels = zip(*pairs, (0, True), (1, False), strict=True)
    assert compute_auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_tpr_is_the_best_roc_point_within_one_percent_fpr(decimals):
    scores, labels = sample_scores(1.5, seed=decimals)
    scores = scores.round(decimals)
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    metrics = compute_estimates(build_examples(scores, labels), 0)
    assert metrics["tpr_at_1pct_fpr"].value == pytest.approx(tpr[fpr <= 0.01].max())


@pytest.mark.parametrize(("non_member_count", "expected"), [(500, []), (1200, ["tpr_at_1pct_fpr"])])
def test_rates_that_the_sample_cannot_resolve_are_omitted(non_member_count, expected):
    metrics = compute_estimates(build_examples(*sample_scores(1, 0, non_member_count=non_member_count)), 0)
    assert [key for key in metrics if key.startswith("tpr") and "seen" not in key] == expected
    assert not any(key.startswith("tpr_at_0_1pct_fpr") for key in metrics)
    assert any(key.startswith("tpr") for key in metrics) == bool(expected)


def test_accuracy_is_the_mean_over_the_two_classes():
    examples = build_examples([5, 1, 1, 1, 1, 5], [True, True, False, False, False, False])
    metrics = compute_estimates(examples, threshold=1)
    assert metrics["accuracy_members"].value == 0.5
    assert metrics["accuracy_non_members"].value == 0.75
    assert metrics["accuracy"].value == 0.625


def test_auc_intervals_have_about_95_percent_coverage():
    true_auc = 0.7602  # The normal CDF at 1 / sqrt(2).
    estimates = [
        compute_estimates(build_examples(*sample_scores(1, seed, 40, 120)), 0)["auc"] for seed in range(150)
    ]
    coverage = np.mean([estimate.low <= true_auc <= estimate.high for estimate in estimates])
    assert 0.89 <= coverage <= 0.99


@pytest.mark.parametrize(
    ("control_shift", "expected"),
    [(0, []), (0.4, ["control-not-at-chance"]), (-0.4, ["control-not-at-chance"])],
)
def test_control_away_from_chance_is_flagged(control_shift, expected):
    control_scores, _ = sample_scores(control_shift, 1)
    assert compute_flags(build_examples(*sample_scores(1, 0), control_scores)) == expected


def test_paired_test_detects_a_difference_within_overlapping_intervals():
    scores, labels = sample_scores(1, 0)
    comparison = compare(build_result(scores + 0.05 * labels, labels), build_result(scores, labels))
    assert 0 < comparison.difference.low < comparison.difference.high < 0.02
    assert comparison.p_value < 1e-6


def test_ties_share_a_rank_and_flagged_results_have_none():
    results = [build_result(*sample_scores(shift, seed)) for seed, shift in enumerate([1, 2, 1, 0])]
    flagged_result = build_result(*sample_scores(9, 9), flags=["control-not-at-chance"])
    assert ranks([*results, flagged_result]) == [2, 1, 2, 4, None]


@pytest.mark.parametrize(("field", "value"), [("task_version", 2), ("split", "other"), ("split_id", "other")])
def test_results_of_different_versions_or_splits_are_not_ranked_together(field, value):
    with pytest.raises(BenchError, match=f"differ in {field}"):
        ranks([build_result(*sample_scores(1, 0)), build_result(*sample_scores(1, 0), **{field: value})])


def test_metrics_of_a_stored_record_follow_from_its_scores():
    [stored] = read_record(STORED_RECORD_PATH)
    recomputed = compute_estimates(stored.examples, stored.details["threshold"])
    actual = {key: estimate.value for key, estimate in recomputed.items()}
    expected = {key: estimate.value for key, estimate in stored.metrics.items()}
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "Upgrade"), ('{"format": 1, "res', "not a whole")]
)
def test_newer_or_truncated_record_is_rejected(tmp_path, text, message):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(BenchError, match=message):
        read_record(tmp_path / "record.json")


@pytest.mark.parametrize("has_groups", [False, True])
def test_the_ranking_resamples_the_same_auc_as_the_metrics(has_groups):
    rng = np.random.default_rng(0)
    exposures = rng.choice([0, 0, 1, 9], 60)
    examples = {"member": exposures > 0, "exposure": exposures, "control_score": rng.random(60)}
    examples["score"] = rng.integers(0, 5, 60) + (exposures > 0)
    if has_groups:
        examples["group"] = rng.integers(0, 12, 60)
    assert compute_auc_resamples(examples) == pytest.approx(compute_resamples(examples)["auc"])
