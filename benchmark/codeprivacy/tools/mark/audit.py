"""The entry point of `bench audit --key`: validates its options and the key, before torch is imported."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codeprivacy.core.paths import ensure_writable_directory, generate_unique_name
from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require
from codeprivacy.data.source.repository import SkipLog
from codeprivacy.inference.openai_client import OpenAiClient
from codeprivacy.models.device_selection import validate_precision
from codeprivacy.models.model_files import validate_model_path
from codeprivacy.tools.audit.audit import format_command
from codeprivacy.tools.audit.code_location import find_head_commit
from codeprivacy.tools.audit.cutoff import parse_cutoff
from codeprivacy.tools.mark.key_file import MarkKey, read_key
from codeprivacy.tools.mark.presence import count_present_marks
from codeprivacy.tools.mark.python_files import read_python_files

if TYPE_CHECKING:
    from codeprivacy.tools.mark.result import MarkAudit


def audit_marks(
    key: str | Path,
    model: str | Path,
    *,
    path: str | Path | None = None,
    cutoff: str | date | None = None,
    control: str | Path | None = None,
    url: str | None = None,
    allow_http: bool = False,
    budget: int = 2500,
    confirm: Callable[[], bool] | None = None,
    precision: str = "auto",
    out: str | Path = "audits",
) -> "MarkAudit":
    """Test whether `model` trained on the code that `key` marked, and write a new report.

    Args:
        key: The key file of `mark`. It has everything that the test needs.
        model: The hub id or directory of a generator or a masked language model, or its name at `url`.
        path: The marked code. The report counts the marks that it still has, and the test doesn't use it.
        cutoff: The end of the model's training data. Later rounds of marks are omitted.
        control: A model that never saw the marked code, whose scores are subtracted to reduce noise.
            The default is an adapter's base or a prepared target's control, and otherwise none.
        url: An OpenAI-compatible server.
        allow_http: Whether code may go to another machine without encryption.
        budget: The maximum number of requests to `url`, retries included.
        confirm: Called before any code is sent to `url`. Nothing is sent unless it returns True.
        precision: `auto`, `float32` or `bfloat16`.
        out: The directory for the report.
    """
    require(budget > 0, f"budget must be above 0, not {budget}.")
    validate_precision(precision)
    whole_key = read_key(Path(key))
    mark_key = whole_key.drop_rounds_after(parse_cutoff(cutoff)) if cutoff else whole_key
    require(
        bool(mark_key.rounds),
        f"the first marks of {key} are from {whole_key.rounds[0].created[:10]}, after --cutoff {cutoff}, so "
        "the model can't have seen them. Audit without --key.",
    )
    client = OpenAiClient(url, str(model), budget) if url else None
    if client and not allow_http:
        client.require_encryption()
    counts = {"marks": len(whole_key.marks)}
    options: dict[str, Any] = {
        "key": key,
        "model": model,
        "cutoff": cutoff,
        "control": control,
        "precision": precision,
    }
    settings: dict[str, Any] = {"cutoff": str(cutoff) if cutoff else None}
    if client:
        settings |= {"url": client.url, "budget": budget}
        options |= {"url": client.url, "allow-http": client.is_cleartext, "budget": budget}
    settings["command"] = format_command(path or ".", options)
    if path is not None:
        counts["present"] = _count_marks_in(Path(path), whole_key)
        settings["commit"] = find_head_commit(Path(path))
    if not client:
        validate_model_path(model)
    report_path = ensure_writable_directory(Path(out)) / f"{generate_unique_name('audit')}.html"

    from codeprivacy.tools.mark.pipeline import MarkAuditRequest, run_mark_audit

    request = MarkAuditRequest(
        path=None if path is None else str(path),
        model=str(model),
        control=control,
        client=client,
        confirm=confirm,
        precision=precision,
        counts=counts,
        settings=settings,
        report_path=report_path,
    )
    return run_mark_audit(request, mark_key)


def _count_marks_in(path: Path, key: MarkKey) -> int:
    present_count = count_present_marks(read_python_files(path, SkipLog()), key)
    if not present_count:
        log_info(f"{path} has none of this key's marks. Check that it is the right key.")
    return present_count
