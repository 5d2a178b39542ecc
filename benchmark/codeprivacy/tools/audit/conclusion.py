"""Derives an audit's verdict and its flagged functions from the scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from codeprivacy.data.source.function_extractor import SourceFunction
from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.tools.audit.code_groups import CodeGroups
from codeprivacy.tools.audit.hypothesis_test import (
    apply_benjamini_hochberg,
    describe_shortage,
    run_membership_hypothesis_test,
)
from codeprivacy.tools.audit.result import AuditVerdict, ScoredFunction
from codeprivacy.tools.audit.sampling import StratifiedSampler
from codeprivacy.tools.audit.scorers import FunctionScore
from codeprivacy.tools.audit.stratified_auc import StratifiedAucTest

NO_COMPARISON_VERDICT = AuditVerdict(
    "none",
    "There was nothing to compare with, so the functions are only ranked. Common code ranks "
    "high in any model.",
    "Add --unseen PATH, with code that the model can't have seen, or --cutoff DATE, the end "
    "of its training data.",
)
NO_MATCH_VERDICT = AuditVerdict(
    "inconclusive",
    "No suspect function has an unseen one of its language, kind and length to be compared with.",
    "See what was skipped, and give more unseen code in the same language, or another cutoff.",
)
NO_COMPARISON_REASON = "there is nothing to compare with"
# One passage may be a snippet that both the code and the training data took from elsewhere.
MIN_VERBATIM_MATCHES = 3
MIN_VERBATIM_FRACTION = 0.1  # of the suspect functions, if that is fewer
VERBATIM_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class AuditConclusion:
    """The outcome of testing an audit's scores.

    Attributes:
        verdict: The result for the suspect code as a whole.
        no_flags_reason: Why no function could be flagged, or "" if any could.
        functions: The suspect functions, highest score first.
    """

    verdict: AuditVerdict
    no_flags_reason: str
    functions: list[ScoredFunction]


def draw_conclusion(
    suspect_scores: list[FunctionScore], unseen_scores: list[FunctionScore], sampler: StratifiedSampler
) -> AuditConclusion:
    """Test whether `suspect_scores` exceed `unseen_scores`, within the strata of `sampler`."""
    if not suspect_scores or not unseen_scores:
        return AuditConclusion(NO_MATCH_VERDICT, NO_COMPARISON_REASON, _rank_functions(suspect_scores))

    scores = suspect_scores + unseen_scores
    functions = [score.function for score in scores]
    auc_test = _create_auc_test(functions, len(suspect_scores), sampler)
    model_scores = np.array([score.score for score in scores], dtype=float)
    control_scores = np.array([score.control_score for score in scores], dtype=float)
    texts = [score.text for score in scores]
    result = run_membership_hypothesis_test(auc_test, model_scores, control_scores, texts)

    if result.can_flag_functions:
        languages = [function.language for function in functions]
        p_values = auc_test.compute_conformal_p_values(model_scores, languages)
        return AuditConclusion(result.verdict, "", _rank_functions(suspect_scores, p_values))
    if result.verdict.verdict == "evidence":
        no_flags_reason = "the sides differ too much to bound the false flags"
    else:
        no_flags_reason = "there is no evidence overall"
    return AuditConclusion(result.verdict, no_flags_reason, _rank_functions(suspect_scores))


def rank_without_verdict(suspect_scores: list[FunctionScore]) -> AuditConclusion:
    """Return the conclusion of an audit that has only `suspect_scores`, and no unseen code."""
    return AuditConclusion(NO_COMPARISON_VERDICT, NO_COMPARISON_REASON, _rank_functions(suspect_scores))


def find_shortage(groups: CodeGroups, sampler: StratifiedSampler) -> AuditVerdict | None:
    """Return the inconclusive verdict if the sampled `groups` are too small to compare. It needs no model."""
    if not groups.suspect or not groups.unseen:
        return NO_MATCH_VERDICT
    return describe_shortage(_create_auc_test(groups.suspect + groups.unseen, len(groups.suspect), sampler))


def add_verbatim_evidence(
    verdict: AuditVerdict, match_count: int, suspect_count: int, unseen_match_count: int, unseen_count: int
) -> AuditVerdict:
    """Return `verdict`, changed to evidence if the model reproduces enough suspect functions.

    Args:
        verdict: The result of the comparison.
        match_count: The number of suspect functions with a verbatim passage.
        suspect_count: The number of suspect functions that were scored.
        unseen_match_count: The number of unseen functions with a verbatim passage.
        unseen_count: The number of unseen functions that were scored.
    """
    from scipy.stats import fisher_exact

    required_count = min(MIN_VERBATIM_MATCHES, math.ceil(MIN_VERBATIM_FRACTION * suspect_count))
    if not match_count or match_count < required_count:
        return verdict
    # A model that also writes passages of unseen code must write significantly more of the suspect code.
    if unseen_match_count:
        table = [
            [match_count, suspect_count - match_count],
            [unseen_match_count, unseen_count - unseen_match_count],
        ]
        if fisher_exact(table, alternative="greater").pvalue > VERBATIM_SIGNIFICANCE_LEVEL:
            return verdict
    if verdict.verdict == "evidence":
        return replace(verdict, basis=[*verdict.basis, "verbatim"])
    return replace(
        verdict,
        verdict="evidence",
        reason=(
            f"The model reproduces long passages that the control can't, in {match_count:,} of "
            f"{suspect_count:,} functions."
        ),
        next_step="Read the passages in the report, and rule out that the same code is published elsewhere.",
        power=None,
        basis=["verbatim"],
    )


def _create_auc_test(
    functions: Sequence[SourceFunction], suspect_count: int, sampler: StratifiedSampler
) -> StratifiedAucTest:
    """Return the test of `functions`, whose first `suspect_count` are the suspect group."""
    return StratifiedAucTest(
        is_suspect=[index < suspect_count for index in range(len(functions))],
        files=[function.file for function in functions],
        strata=[sampler.get_stratum(function) for function in functions],
    )


def _rank_functions(scores: list[FunctionScore], p_values: FloatArray | None = None) -> list[ScoredFunction]:
    functions = [_build_scored_function(score) for score in scores]
    if p_values is not None:
        flags = apply_benjamini_hochberg(p_values)
        functions = [
            replace(function, p_value=p_value, flagged=is_flagged)
            for function, p_value, is_flagged in zip(
                functions, p_values.tolist(), flags.tolist(), strict=True
            )
        ]
    return sorted(functions, key=lambda function: -function.score)


def _build_scored_function(score: FunctionScore) -> ScoredFunction:
    return ScoredFunction(
        file=score.function.file,
        line=score.function.line,
        name=score.function.name,
        language=score.function.language,
        score=score.score,
        p_value=None,
        flagged=False,
        text=score.text,
        highlights=score.highlights,
    )
