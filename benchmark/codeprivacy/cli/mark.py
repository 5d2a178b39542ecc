"""`bench mark`, and the `--key` mode of `bench audit`."""

import sys
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from codeprivacy.cli.options import JsonOption
from codeprivacy.cli.output import print_json, redirect_output_to_stderr
from codeprivacy.core.progress import log_info

if TYPE_CHECKING:
    from codeprivacy.tools.mark.mark import Marking
    from codeprivacy.tools.mark.result import MarkAudit

RECOMMENDED_MARK_COUNT = 2000


def mark_code(
    path: Annotated[Path, Argument(metavar="PATH", help="Your Python code: a directory or a file.")],
    key: Annotated[
        Path, Option(metavar="FILE", help="The private key, outside the project. It is created or extended.")
    ],
    write: Annotated[
        bool, Option("--write", help="Draw the names and change the files. Default: show an example diff.")
    ] = False,
    limit: Annotated[int, Option(metavar="N", help="The maximum number of new marks.")] = 2000,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Files not to change, in gitignore syntax. Repeatable."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name not to rename or propose. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Let a secret key name some local variables, for an exact audit later."""
    from codeprivacy.tools.mark.mark import mark

    marking = mark(path, key, write=write, limit=limit, exclude=exclude or (), keep=keep or ())
    if as_json:
        print_json([marking.summary()])
        return
    print(_replace_control_characters(marking.diff) if sys.stdout.isatty() else marking.diff, end="")
    sys.stdout.flush()
    for line in _describe_marking(marking, key):
        log_info(_replace_control_characters(line))


def run_key_audit(
    path: str | Path | None,
    model: str,
    *,
    key: Path,
    cutoff: str | date | None = None,
    control: str | None = None,
    url: str | None = None,
    budget: int = 2500,
    confirm: Callable[[], bool] | None = None,
    precision: str = "auto",
    out: Path = Path("audits"),
    as_json: bool = False,
) -> str:
    """Run `bench audit --key`: print the result, and write its report and record to `out`.

    `--unseen`, `--limit` and `--max-tokens` don't apply. Call it outside `redirect_output_to_stderr`.

    Args:
        path: The marked code. The test needs only `key`, so a git URL is accepted and not fetched.
        model: The hub id or directory of the model, or its name at `url`.
        key: The key file of `bench mark`.
        cutoff: The end of the model's training data. Later rounds of marks are omitted.
        control: An optional model that never saw the marked code, whose scores are subtracted.
        url: An OpenAI-compatible server. The caller decides whether plain http is allowed.
        budget: The maximum number of requests to `url`, retries included.
        confirm: Called before any code is sent to `url`. Nothing is sent unless it returns True.
        precision: `auto`, `float32` or `bfloat16`.
        out: The directory for the report.
        as_json: Whether to print the record, in a list, instead of text.

    Returns:
        The verdict: `evidence`, `no evidence` or `inconclusive`.
    """
    from codeprivacy.tools.audit.code_location import GIT_URL_PATTERN
    from codeprivacy.tools.mark.audit import audit_marks

    is_git_url = GIT_URL_PATTERN.match(str(path))
    with redirect_output_to_stderr():
        audit = audit_marks(
            key,
            model,
            path=None if is_git_url else path,
            cutoff=cutoff,
            control=control,
            url=url,
            allow_http=True,
            budget=budget,
            confirm=confirm,
            precision=precision,
            out=out,
        )
    if as_json:
        print_json([audit.summary()])
    else:
        _print_mark_audit(audit)
    return audit.verdict


def _describe_marking(marking: "Marking", key: Path) -> list[str]:
    lines = [
        f"Skipped {reason}: {len(names):,}, such as {names[0]}" for reason, names in marking.skipped.items()
    ]
    if not marking.files:
        return [*lines, f"No variable is left to mark. The key has {marking.total_count:,} marks."]
    change = f"{len(marking.marks):,} variables in {len(marking.files):,} files"
    if marking.restored_count:
        change += f", and {marking.restored_count:,} that had lost their marks"
    if not marking.written:
        lines += [
            f"Would mark {change}. Nothing was written.",
            "The diff shows each variable's first candidate, and --json lists all of them.",
            "Reject names now, with --keep or --exclude. Then add --write, which draws the names.",
        ]
    else:
        lines.append(f"Marked {change}. Run your formatter and tests, then publish.")
        lines.append(f"{key} has {marking.total_count:,} marks. Back it up, and keep it private.")
    if marking.commitment:
        lines.append(f"Put this commitment in the commit message: {marking.commitment}")
    if marking.total_count < RECOMMENDED_MARK_COUNT:
        lines.append(
            f"Aim for {RECOMMENDED_MARK_COUNT:,} marks: with fewer, an audit may miss code seen once."
        )
    return lines


def _print_mark_audit(audit: "MarkAudit") -> None:
    from codeprivacy.cli.printing import console, print_table
    from codeprivacy.results.tables import Table

    console.print(f"{audit.model}, by {audit.attack}. Control: {audit.control or 'none'}.", soft_wrap=True)
    if audit.test:
        expected_count = audit.counts["ranked"] / len(audit.test.rank_counts)
        rows = [
            [str(rank), f"{count:,}", f"{expected_count:,.1f}"]
            for rank, count in enumerate(audit.test.rank_counts, 1)
        ]
        print_table(Table(["Rank of the published name", "Variables", "By chance"], rows))
    console.print(f"\n{audit.headline}", style="bold")
    console.print(audit.reason)
    console.print(audit.next_step)
    console.print(f"Report: {audit.report}", soft_wrap=True)


def _replace_control_characters(text: str) -> str:
    """Sanitize `text`, because source code and file names may contain terminal escape codes."""
    return "".join(
        character if character.isprintable() or character in "\r\n\t" else "?" for character in text
    )
