"""The messages that the sandbox exchanges with its workers. They are tuples, to serialize as JSON lists."""

from typing import Any, NamedTuple

MIB = 2**20


class SandboxJob(NamedTuple):
    """One process to run in the sandbox.

    Attributes:
        working_directory: The only directory that the process may write in.
        argv: The command to execute.
        harness_arguments: The arguments of `harness.run_program`, which is called if `argv` is None.
        stdin: The standard input.
        readable_paths: The paths that it may read, in addition to the system's libraries.
        cpu_seconds: The limit on CPU time.
        memory_bytes: The limit on memory.
        output_bytes: The limit on the size of each stream or file.
        is_compiler: Whether it may start child processes and wait for them.
    """

    working_directory: str
    argv: list[str] | None = None
    harness_arguments: dict[str, Any] | None = None
    stdin: str = ""
    readable_paths: tuple[str, ...] = ()
    cpu_seconds: int = 3
    memory_bytes: int = 1024 * MIB
    output_bytes: int = 4 * MIB
    is_compiler: bool = False


class ProcessOutcome(NamedTuple):
    """How a job's process ended.

    Attributes:
        exit_code: The exit code, or the negated number of the signal that terminated it.
        exceeded_limit: The limit that it exceeded, such as "cpu-limit", if any.
        stdout: Its standard output, which is empty if it exceeded a limit.
        stderr: The start of its standard error.
    """

    exit_code: int
    exceeded_limit: str | None
    stdout: str
    stderr: str


class ProgramVerdict(NamedTuple):
    """`cause` is "passed" or the category of the failure, and `detail` is its error message."""

    cause: str
    detail: str = ""
