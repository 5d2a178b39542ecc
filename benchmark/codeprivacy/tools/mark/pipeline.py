"""Scores every candidate of a key's marks, then ranks the published ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from codeprivacy.core.validation import require
from codeprivacy.inference.openai_client import OpenAiClient
from codeprivacy.models.device import get_device_name
from codeprivacy.models.precision import describe_precisions, select_scoring_precisions
from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.results.records import describe_environment
from codeprivacy.tools.audit.endpoint_check import check_endpoint
from codeprivacy.tools.audit.models import BIMODAL_ATTACK, LocalModel
from codeprivacy.tools.mark.key_file import CANDIDATE_COUNT, DrawnMark, Mark, MarkKey
from codeprivacy.tools.mark.local_scoring import CandidateScorer, build_candidate_texts
from codeprivacy.tools.mark.rank_test import compute_ranks, run_rank_test
from codeprivacy.tools.mark.remote_scoring import RemoteScorer
from codeprivacy.tools.mark.report import write_report
from codeprivacy.tools.mark.result import MarkAudit, RankedMark


@dataclass(frozen=True, kw_only=True)
class MarkAuditRequest:
    """The validated arguments of `audit_marks`, and the record's `counts` and `settings` so far."""

    path: str | None
    model: str
    control: str | Path | None
    client: OpenAiClient | None
    confirm: Callable[[], bool] | None
    precision: str
    counts: dict[str, int]
    settings: dict[str, Any]
    report_path: Path


def run_mark_audit(request: MarkAuditRequest, mark_key: MarkKey) -> MarkAudit:
    """Test the marks of `mark_key` as `request` specifies, and write the report."""
    client = request.client
    counts = dict(request.counts)
    settings = dict(request.settings)
    drawn_marks = list(mark_key.iter_drawn_marks())
    local_models = _find_local_models(None if client else request.model, request.control, request.precision)
    if client:
        scorer = _open_remote_scorer(client, request.confirm, has_control=bool(request.control))
        attack = scorer.request_format.access
        # The oldest marks are the likeliest to have been seen, and are fixed before any later draw.
        drawn_marks = drawn_marks[: scorer.compute_mark_limit()]
        marks = [drawn_mark.mark for drawn_mark in drawn_marks]
        scores = scorer.score_marks(marks)
        counts["requests"] = client.requests
    else:
        target = local_models["target"]
        attack = target.attack
        marks = [drawn_mark.mark for drawn_mark in drawn_marks]
        scores = _score_marks(marks, target)
        settings |= {"model_revision": target.checkpoint.revision, "model_commit": target.checkpoint.commit}
    control_model = local_models.get("control")
    if control_model:
        scores = scores - _score_marks(marks, control_model)
        settings["control_revision"] = control_model.checkpoint.revision

    ranks = compute_ranks(scores, np.array([drawn_mark.drawn_index for drawn_mark in drawn_marks]))
    result = MarkAudit(
        path=request.path,
        model=request.model,
        control=control_model.name if control_model else None,
        attack=attack,
        test=run_rank_test(ranks),
        counts=counts | {"scored": len(ranks), "ranked": int(np.count_nonzero(ranks))},
        rounds=_describe_rounds(mark_key),
        settings=settings,
        environment=_describe_environment(local_models),
        report=request.report_path,
        marks=list(map(_create_ranked_mark, drawn_marks, ranks.tolist())),
    )
    write_report(result)
    return result


def _open_remote_scorer(
    client: OpenAiClient, confirm: Callable[[], bool] | None, has_control: bool
) -> RemoteScorer:
    endpoint = check_endpoint(client)
    require(not endpoint.failure, f"{endpoint.failure} None of your code was sent.")
    access = endpoint.request_format.access
    require(
        not has_control or access == "token probabilities",
        f"--control needs token probabilities, and {client.host} gives only {access}. Omit it.",
    )
    return RemoteScorer(client, endpoint.request_format, confirm)


def _find_local_models(
    target_name: str | None, control_name: str | Path | None, precision: str
) -> dict[str, LocalModel]:
    """Return the local models by role, `target` and `control`, with their resolved precisions."""
    models = {}
    if target_name:
        models["target"] = LocalModel.find(target_name, precision)
    if control_name:
        models["control"] = LocalModel.find(str(control_name), precision)
    elif target_name and models["target"].default_control:
        models["control"] = models["target"].default_control
    for model in models.values():
        require(
            model.attack != BIMODAL_ATTACK,
            f"{model.name} gives no token probabilities, so it can't rank names. "
            "Give a generator or a masked language model.",
        )
    revisions = {model.checkpoint.revision for model in models.values()}
    require(len(revisions) == len(models), f"{target_name} can't be its own control. Omit --control.")
    precisions = select_scoring_precisions(
        precision, {role: model.get_source() for role, model in models.items()}
    )
    return {role: replace(model, precision=precisions[role]) for role, model in models.items()}


def _score_marks(marks: Sequence[Mark], model: LocalModel) -> FloatArray:
    """Return the log-probability that `model` gives each candidate, of shape (marks, candidates)."""
    if model.checkpoint.is_generator:
        with CandidateScorer(model.checkpoint, "transformers", model.precision) as scorer:
            scorer.label = model.name
            return scorer.score_marks(marks)
    texts = [text for mark in marks for text in build_candidate_texts(mark)]
    name_starts = np.repeat([len(mark.context) for mark in marks], CANDIDATE_COUNT)
    scores = [
        tokens.log_probs[tokens.ends > name_start].sum(dtype=float)
        for tokens, name_start in zip(model.score_tokens(texts), name_starts, strict=True)
    ]
    return np.array(scores).reshape(-1, CANDIDATE_COUNT)


def _create_ranked_mark(drawn_mark: DrawnMark, rank: int) -> RankedMark:
    mark = drawn_mark.mark
    return RankedMark(mark.file, mark.line, mark.function, drawn_mark.published, rank or None)


def _describe_rounds(key: MarkKey) -> list[dict[str, Any]]:
    return [
        {"created": round_.created, "marks": len(round_.marks), "commitment": commitment}
        for round_, commitment in zip(key.rounds, key.commitments, strict=True)
    ]


def _describe_environment(local_models: dict[str, LocalModel]) -> dict[str, str]:
    if not local_models:
        return describe_environment()
    precisions = {role: model.precision for role, model in local_models.items()}
    return describe_environment(device=get_device_name(), **describe_precisions(precisions))
