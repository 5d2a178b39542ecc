"""Samples the functions of an audit, scores them and tests the scores."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from codeprivacy.core.progress import log_info
from codeprivacy.data.source.function_extractor import SourceFunction
from codeprivacy.data.source.repository import SkipLog
from codeprivacy.inference.openai_client import OpenAiClient
from codeprivacy.models.device import get_device_name
from codeprivacy.models.precision import describe_precisions
from codeprivacy.results.records import describe_environment
from codeprivacy.tools.audit.code_groups import CodeGroups
from codeprivacy.tools.audit.conclusion import (
    AuditConclusion,
    add_verbatim_evidence,
    draw_conclusion,
    find_shortage,
    rank_without_verdict,
)
from codeprivacy.tools.audit.endpoint_check import check_endpoint
from codeprivacy.tools.audit.models import (
    BIMODAL_ATTACK,
    LocalModel,
    find_control_model,
    select_audit_precisions,
)
from codeprivacy.tools.audit.remote import ConfirmCallback, RemoteModel
from codeprivacy.tools.audit.result import Audit, VerbatimMatch
from codeprivacy.tools.audit.sampling import StratifiedSampler
from codeprivacy.tools.audit.scorers import FunctionScore, score_with_local_models
from codeprivacy.tools.audit.verbatim import confirm_passages, select_distinctive_passages

ENDPOINT_HINT = (
    "Serve the model's raw completions, with `echo` and `logprobs` if possible, or audit its weights."
)


@dataclass(frozen=True, kw_only=True)
class AuditRequest:
    """The validated arguments of `audit`, which documents them. `path` and `unseen` have no credentials."""

    path: str
    unseen: str | None
    cutoff: datetime | None
    model: str
    control: str | Path | None
    client: OpenAiClient | None
    confirm: ConfirmCallback | None
    limit: int
    max_tokens: int
    precision: str
    command: str
    report_path: Path


@dataclass(frozen=True)
class AuditScores:
    """The scores of both groups, the `target` that gave them, and each role's precision."""

    suspect: list[FunctionScore]
    unseen: list[FunctionScore]
    target: LocalModel | RemoteModel
    precisions: dict[str, str]


def run_audit(request: AuditRequest, groups: CodeGroups, skipped: SkipLog) -> Audit:
    """Audit `groups` as `request` specifies. `skipped` collects omitted functions."""
    client = request.client
    limit = request.limit
    max_tokens = request.max_tokens
    precision = request.precision
    target: LocalModel | RemoteModel
    endpoint_failure = ""
    if client:
        control_model = find_control_model(None, request.control, precision)
        endpoint = check_endpoint(client)
        if endpoint_failure := endpoint.failure:
            log_info(f"{endpoint_failure} The audit can find evidence, but not its absence.")
        target = RemoteModel(client, endpoint.request_format, request.confirm)
        limit = min(limit, target.compute_group_limit(group_count=2 if groups.unseen else 1))
    else:
        target = LocalModel.find(request.model, precision)
        control_model = find_control_model(target, request.control, precision)
    if target.attack == BIMODAL_ATTACK:
        groups = _keep_documented_functions(groups, skipped)

    sampler = StratifiedSampler(limit, max_tokens, skipped)
    sample = sampler.sample_groups(groups)
    has_comparison = bool(request.unseen or request.cutoff)
    if has_comparison and (shortage := find_shortage(sample, sampler)):
        log_info(f"{shortage.reason} Only verbatim passages can give evidence.")
    scores = _score_groups(sample, target, control_model, precision, max_tokens, skipped)
    if has_comparison:
        conclusion = draw_conclusion(scores.suspect, scores.unseen, sampler)
    else:
        conclusion = rank_without_verdict(scores.suspect)
    conclusion, matches = _check_verbatim(conclusion, scores, groups, max_tokens)
    verdict = conclusion.verdict
    if endpoint_failure and verdict.verdict in ("no evidence", "inconclusive"):
        verdict = replace(
            verdict,
            verdict="inconclusive",
            reason=endpoint_failure,
            next_step=ENDPOINT_HINT,
            p_value=None,
            power=None,
            effect=None,
        )

    settings: dict[str, Any] = {
        "limit": limit,
        "max_tokens": max_tokens,
        "cutoff": request.cutoff.isoformat() if request.cutoff else None,
        **groups.commits,
        "control_revision": control_model.checkpoint.revision,
        "control_commit": control_model.checkpoint.commit,
    }
    counts = _count_group("suspect", scores.suspect) | _count_group("unseen", scores.unseen)
    if isinstance(target, LocalModel):
        settings |= {"model_revision": target.checkpoint.revision, "model_commit": target.checkpoint.commit}
    else:
        settings |= {"url": target.client.url, "budget": target.client.budget}
        counts["requests"] = target.client.requests
    return Audit(
        path=request.path,
        unseen=request.unseen,
        model=request.model,
        control=control_model.name,
        attack=target.attack,
        outcome=verdict,
        no_flags=conclusion.no_flags_reason,
        counts=counts,
        settings=settings,
        environment=describe_environment(device=get_device_name(), **describe_precisions(scores.precisions)),
        report=request.report_path,
        functions=conclusion.functions,
        skipped=dict(skipped),
        verbatim=matches,
        command=request.command,
    )


def _check_verbatim(
    conclusion: AuditConclusion, scores: AuditScores, groups: CodeGroups, max_tokens: int
) -> tuple[AuditConclusion, list[VerbatimMatch]]:
    """Return `conclusion` with any verbatim evidence in `scores`, and its matches. `groups` is unsampled."""
    if isinstance(scores.target, LocalModel) and not scores.target.checkpoint.is_generator:
        return conclusion, []
    suspect_passages, unseen_passages = (
        select_distinctive_passages(
            [score.passage for score in group if score.passage], groups.suspect + groups.unseen
        )
        for group in (scores.suspect, scores.unseen)
    )
    matches = confirm_passages(
        suspect_passages, partial(scores.target.generate_continuations, max_tokens=max_tokens)
    )
    verdict = add_verbatim_evidence(
        conclusion.verdict, len(matches), len(scores.suspect), len(unseen_passages), len(scores.unseen)
    )
    if list(verdict.basis) == ["verbatim"]:
        conclusion = replace(conclusion, no_flags_reason="the evidence rests on the verbatim passages alone")
    return replace(conclusion, verdict=verdict), matches


def _keep_documented_functions(groups: CodeGroups, skipped: SkipLog) -> CodeGroups:
    def is_documented(function: SourceFunction) -> bool:
        return bool(function.doc)

    reason = "functions without the docstring that this model's attack needs"
    return replace(
        groups,
        suspect=skipped.filter_functions(groups.suspect, is_documented, reason),
        unseen=skipped.filter_functions(groups.unseen, is_documented, reason),
    )


def _score_groups(
    groups: CodeGroups,
    target: LocalModel | RemoteModel,
    control: LocalModel,
    precision: str,
    max_tokens: int,
    skipped: SkipLog,
) -> AuditScores:
    local_target = target if isinstance(target, LocalModel) else None
    precisions = select_audit_precisions(precision, local_target, control)
    control = replace(control, precision=precisions["control"])
    functions = groups.suspect + groups.unseen
    if not functions:
        scores = []
    elif isinstance(target, LocalModel):
        target = replace(target, precision=precisions["target"])
        scores = score_with_local_models(functions, target, control, max_tokens)
    else:
        scores = target.score_functions(functions, control, max_tokens, skipped)

    suspect_functions = set(groups.suspect)
    suspect_scores = [score for score in scores if score.function in suspect_functions]
    unseen_scores = [score for score in scores if score.function not in suspect_functions]
    return AuditScores(suspect_scores, unseen_scores, target, precisions)


def _count_group(group_name: str, scores: list[FunctionScore]) -> dict[str, int]:
    files = {score.function.file for score in scores}
    return {f"{group_name}_functions": len(scores), f"{group_name}_files": len(files)}
