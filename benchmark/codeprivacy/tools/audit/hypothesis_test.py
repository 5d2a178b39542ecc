"""Tests whether suspect functions outscore unseen ones by more than chance or drift in the text explains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.tools.audit.adjusted_effect import AdjustedEffect, estimate_adjusted_effect
from codeprivacy.tools.audit.result import FALSE_DISCOVERY_RATE, POWER_REFERENCE_AUC, AuditVerdict
from codeprivacy.tools.audit.stratified_auc import CHANCE_AUC, StratifiedAucTest
from codeprivacy.tools.audit.text_classifier import score_with_text_classifier

SIGNIFICANCE_LEVEL = 0.05
FLAGGING_SIGNIFICANCE_LEVEL = 0.01  # no function is flagged if a baseline separates the groups at this level
# A test that would often miss even a strong effect can't support "no evidence".
STRONG_EFFECT_AUC = 0.9
MIN_STRONG_EFFECT_POWER = 0.8
MIN_FILE_COUNT = 8
MIN_FUNCTION_COUNT = 20

SIMILAR_CODE_HINT = (
    "Give unseen code from the same project and authors: use --cutoff, or --unseen with a private branch. "
    "For code that you haven't published yet, `bench mark` makes a later audit exact."
)
MORE_CODE_HINTS = {
    "suspect": "Audit a larger directory, or raise --limit.",
    "unseen": "Give similar private code with --unseen PATH, audit a larger directory, or raise --limit.",
}


@dataclass(frozen=True)
class HypothesisTestResult:
    """The `verdict`, and whether the groups are similar enough to flag single functions."""

    verdict: AuditVerdict
    can_flag_functions: bool = False


def describe_shortage(auc_test: StratifiedAucTest) -> AuditVerdict | None:
    """Return the inconclusive verdict that names each group of `auc_test` that is too small, or None."""
    short_groups = {
        name: size
        for name, size in auc_test.count_comparable().items()
        if size.function_count < MIN_FUNCTION_COUNT or size.file_count < MIN_FILE_COUNT
    }
    if not short_groups:
        return None
    sizes = " and ".join(
        f"the {name} side has {size.function_count} in {size.file_count}"
        for name, size in short_groups.items()
    )
    reason = (
        f"A comparison needs {MIN_FUNCTION_COUNT} functions in {MIN_FILE_COUNT} files on each side, "
        f"matched by language, kind and length, but {sizes}."
    )
    return AuditVerdict(
        "inconclusive", reason, MORE_CODE_HINTS["unseen" if "unseen" in short_groups else "suspect"]
    )


def run_membership_hypothesis_test(
    auc_test: StratifiedAucTest, model_scores: FloatArray, control_scores: FloatArray, texts: Sequence[str]
) -> HypothesisTestResult:
    """Test what the model's scores add to two baselines: a classifier on the text, and the control model.

    Args:
        auc_test: The group, file and stratum of each function.
        model_scores: The attack's score for each function.
        control_scores: The control model's score for each function.
        texts: The text of each function, for the text classifier.
    """
    if shortage := describe_shortage(auc_test):
        return HypothesisTestResult(shortage)
    if np.ptp(model_scores) == 0:
        reason = "The model gave every function the same score."
        next_step = "Check that it writes code, or use token probabilities."
        return HypothesisTestResult(AuditVerdict("inconclusive", reason, next_step))

    # The attack subtracts the control's score, so a shift in either direction matters.
    if auc_test.compute_auc(auc_test.compute_placements(control_scores)) < CHANCE_AUC:
        control_scores = -control_scores
    baseline_scores = {"text": score_with_text_classifier(auc_test, texts), "control": control_scores}
    shifts = {
        name: auc_test.compare_aucs(auc_test.compute_placements(scores), CHANCE_AUC)
        for name, scores in baseline_scores.items()
    }
    aucs = {"model": auc_test.compute_auc(auc_test.compute_placements(model_scores))}
    aucs |= {name: CHANCE_AUC + shift.value for name, shift in shifts.items()}
    drift_auc = max(aucs[name] for name in baseline_scores)
    effect = estimate_adjusted_effect(auc_test, model_scores, list(baseline_scores.values()), drift_auc)
    verdict = _choose_verdict(effect, aucs)

    # The control's test is two-sided, since its direction was chosen from the data.
    are_groups_similar = (
        min(shifts["text"].p_value, 2 * shifts["control"].p_value) > FLAGGING_SIGNIFICANCE_LEVEL
    )
    return HypothesisTestResult(verdict, verdict.verdict == "evidence" and are_groups_similar)


def apply_benjamini_hochberg(p_values: FloatArray) -> NDArray[np.bool_]:
    """Return which of `p_values` are significant at `FALSE_DISCOVERY_RATE`."""
    from scipy.stats import false_discovery_control

    return false_discovery_control(p_values) <= FALSE_DISCOVERY_RATE


def _choose_verdict(effect: AdjustedEffect, aucs: Mapping[str, float]) -> AuditVerdict:
    interval = effect.compute_auc_interval()
    power = effect.compute_power(POWER_REFERENCE_AUC, SIGNIFICANCE_LEVEL)
    if effect.p_value <= SIGNIFICANCE_LEVEL:
        reason = (
            "The model predicts the suspect code better than similar unseen code, by more than chance or "
            "the differences in their text explain."
        )
        next_step = (
            "Repeat it with other unseen code, and rule out that the same code is published elsewhere."
        )
        return AuditVerdict(
            "evidence", reason, next_step, effect.p_value, None, aucs, interval, ["comparison"]
        )

    strong_effect_power = effect.compute_power(STRONG_EFFECT_AUC, SIGNIFICANCE_LEVEL)
    if strong_effect_power < MIN_STRONG_EFFECT_POWER:
        reason = (
            "Too few of the functions resemble those of the other side: a baseline tells the sides apart "
            f"with AUC {max(aucs['text'], aucs['control']):.2f}, so the test would find even an effect of "
            f"AUC {STRONG_EFFECT_AUC} only {strong_effect_power:.0%} of the time."
        )
        next_step = (
            SIMILAR_CODE_HINT if effect.drift_error > effect.sampling_error else MORE_CODE_HINTS["unseen"]
        )
        return AuditVerdict("inconclusive", reason, next_step, effect.p_value, power, aucs, interval)

    reason = (
        "The model doesn't predict the suspect code better than similar unseen code by more than chance or "
        f"the differences in their text explain. An effect above AUC {interval['high']:.2f} is unlikely."
    )
    next_step = (
        "This doesn't show that it never saw the code: a large training run leaves little trace "
        "of what it saw once."
    )
    return AuditVerdict("no evidence", reason, next_step, effect.p_value, power, aucs, interval)
