"""Runs Python programs in the sandbox."""

import json
import secrets
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codeprivacy.sandbox.jobs import ProcessOutcome, ProgramVerdict, SandboxJob
from codeprivacy.sandbox.sandbox import Sandbox, create_job_directory


@dataclass(frozen=True)
class PythonRun:
    """A program's `verdict`, its `stdout`, and in the mode "call" its return `value` as JSON."""

    verdict: ProgramVerdict
    stdout: str = ""
    value: str | None = None


def run_python(
    sandbox: Sandbox, source: str, mode: str, entry_point: str = "", **job_options: Any
) -> PythonRun:
    """Run a Python program in a new temporary directory.

    Args:
        sandbox: The sandbox to run it in.
        source: The program.
        mode: "check" runs its tests, "call" calls one function, and "script" runs it as `__main__`.
        entry_point: The name of the function to test or call.
        job_options: Other fields of the `SandboxJob`, such as `stdin` and `cpu_seconds`.
    """
    token = secrets.token_hex(16)
    harness_arguments = {"token": token, "mode": mode, "source": source, "entry_point": entry_point}
    with create_job_directory() as directory:
        outcome = sandbox.run_job(SandboxJob(directory, harness_arguments=harness_arguments, **job_options))
    if token not in outcome.stdout:
        return PythonRun(classify_early_exit(outcome))
    program_output, _, report = outcome.stdout.partition(token)
    # A thread of the program may print after the report.
    cause, detail, value = json.JSONDecoder().raw_decode(report)[0]
    return PythonRun(ProgramVerdict(cause, detail), program_output, value)


def classify_early_exit(outcome: ProcessOutcome) -> ProgramVerdict:
    """Return the verdict for the `outcome` of a program that didn't reach the end of its tests."""
    if outcome.exceeded_limit:
        return ProgramVerdict(outcome.exceeded_limit)
    if outcome.exit_code < 0:
        return ProgramVerdict("crash", signal.strsignal(-outcome.exit_code) or "")
    return ProgramVerdict("exited-early", f"status {outcome.exit_code} {outcome.stderr[:200]}".strip())


def verify_sandbox(sandbox: Sandbox) -> None:
    """Raise an error unless a correct program passes in `sandbox` and, if isolated, an outside read fails."""
    with create_job_directory({"canary": ""}) as outside_directory:
        sources = ["import unicodedata", f"open({str(Path(outside_directory, 'canary'))!r})"]
        import_verdict, read_verdict = sandbox.map(
            lambda source: run_python(sandbox, source, "script").verdict, sources
        )
    if import_verdict.cause != "passed":
        raise sandbox.build_unavailable_error(
            f"a correct Python program fails in it ({import_verdict.cause}: {import_verdict.detail})"
        )
    if sandbox.isolated and read_verdict.cause != "denied":
        raise sandbox.build_unavailable_error("a program could read a file outside it")
