"""The entry point of `bench audit`: validates its options and reads the code, before torch is imported."""

import shlex
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codeprivacy.core.paths import ensure_writable_directory, generate_unique_name
from codeprivacy.core.validation import require
from codeprivacy.data.source.repository import SkipLog
from codeprivacy.models.device_selection import validate_precision
from codeprivacy.models.model_files import validate_model_path
from codeprivacy.tools.audit.code_groups import CodeGroups, read_directory_groups, read_history_groups
from codeprivacy.tools.audit.code_location import open_code_location, redact_location
from codeprivacy.tools.audit.cutoff import parse_cutoff

if TYPE_CHECKING:
    from codeprivacy.tools.audit.result import Audit

MIN_TOKENS = 16
MAX_TOKENS = 1024
MAX_LIMIT = 50_000


def audit(
    path: str | Path,
    model: str | Path,
    *,
    unseen: str | Path | None = None,
    cutoff: str | date | None = None,
    control: str | Path | None = None,
    url: str | None = None,
    allow_http: bool = False,
    budget: int = 2500,
    confirm: Callable[[], bool] | None = None,
    limit: int = 1000,
    max_tokens: int = 128,
    precision: str = "auto",
    out: str | Path = "audits",
) -> "Audit":
    """Test whether `model` trained on the code in `path`, and write a new report.

    Args:
        path: The suspect code: a file, a directory, or a git repository, which may be bare or a URL.
        model: The hub id or directory of a generator or an encoder, or its name at `url`.
        unseen: Similar code that the model can't have seen, in any form that `path` takes.
        cutoff: The end of the model's training data. Functions written later are the unseen group.
        control: A model that saw neither group. The default depends on `model`.
        url: An OpenAI-compatible server.
        allow_http: Whether code may go to another machine without encryption.
        budget: The maximum number of requests to `url`, retries included.
        confirm: Called before any code is sent to `url`. Nothing is sent unless it returns True.
        limit: The maximum number of functions in each group.
        max_tokens: The number of tokens that are scored in each function.
        precision: `auto`, `float32` or `bfloat16`.
        out: The directory for the report.
    """
    require(not (unseen and cutoff), "give --unseen or --cutoff, not both.")
    require(
        MIN_TOKENS <= max_tokens <= MAX_TOKENS,
        f"max_tokens must be from {MIN_TOKENS} to {MAX_TOKENS:,}, not {max_tokens}.",
    )
    require(0 < limit <= MAX_LIMIT, f"limit must be from 1 to {MAX_LIMIT:,}, not {limit}.")
    require(budget > 0, f"budget must be above 0, not {budget}.")
    validate_precision(precision)
    cutoff_time = parse_cutoff(cutoff) if cutoff else None
    client = None
    if url:
        from codeprivacy.inference.openai_client import OpenAiClient

        client = OpenAiClient(url, str(model), budget)
    if client and not allow_http:
        client.require_encryption()
    options: dict[str, Any] = {"model": model, "unseen": unseen, "cutoff": cutoff, "control": control}
    if client:
        options |= {"url": client.url, "allow-http": allow_http, "budget": budget}
    command = format_command(
        path, options | {"limit": limit, "max-tokens": max_tokens, "precision": precision}
    )

    skipped = SkipLog()
    groups = _read_groups(path, unseen, cutoff_time, limit, skipped)
    if not client:
        validate_model_path(model)
    report_path = ensure_writable_directory(Path(out)) / f"{generate_unique_name('audit')}.html"

    def compute_audit() -> "Audit":
        from codeprivacy.tools.audit.pipeline import AuditRequest, run_audit

        request = AuditRequest(
            path=redact_location(path),
            unseen=redact_location(unseen) if unseen else None,
            cutoff=cutoff_time,
            model=str(model),
            control=control,
            client=client,
            confirm=confirm,
            limit=limit,
            max_tokens=max_tokens,
            precision=precision,
            command=command,
            report_path=report_path,
        )
        return run_audit(request, groups, skipped)

    from codeprivacy.tools.audit.audit_cache import get_or_compute_audit
    from codeprivacy.tools.audit.report import write_report

    if client:
        result = compute_audit()
    else:
        result = get_or_compute_audit(
            compute_audit,
            command=command,
            model=str(model),
            control=str(control) if control else None,
            groups=groups,
            skipped=skipped,
        )
    result = replace(result, report=report_path)
    write_report(result)
    return result


def format_command(path: str | Path, options: dict[str, Any]) -> str:
    """Return the shell command that audits `path` with `options`, which are by flag name."""
    arguments = ["bench", "audit", redact_location(path)]
    for name, value in options.items():
        if value is True:
            arguments.append(f"--{name}")
        elif value:
            arguments += [f"--{name}", redact_location(str(value))]
    return shlex.join(arguments)


def _read_groups(
    location: str | Path,
    unseen_location: str | Path | None,
    cutoff: datetime | None,
    limit: int,
    skipped: SkipLog,
) -> CodeGroups:
    with (
        open_code_location(location) as path,
        open_code_location(unseen_location) if unseen_location else nullcontext() as unseen_path,
    ):
        if cutoff:
            return read_history_groups(path, cutoff, limit, skipped)
        return read_directory_groups(path, unseen_path, skipped)
