"""A small process that forks once for each job, confines the child and monitors it.

It starts with a minimal environment and holds no user data, so a child has none to read from memory.
It reads jobs from standard input and writes outcomes to standard output, one JSON line each.
"""

import gc
import importlib
import json
import os
import resource
import signal
import site
import sys
import tempfile
from types import ModuleType
from typing import IO, NoReturn

from codeprivacy.sandbox import harness
from codeprivacy.sandbox.jobs import ProcessOutcome, SandboxJob
from codeprivacy.sandbox.monitor import POLL_INTERVAL_SECONDS, ResourceMonitor

# Imported once here rather than in every child.
PRELOADED_MODULES = (
    "bisect",
    "collections",
    "copy",
    "functools",
    "heapq",
    "itertools",
    "math",
    "re",
    "string",
    "typing",
)
ISOLATION_MODULE_BY_PLATFORM = {"linux": "linux", "darwin": "macos"}
MAX_OPEN_FILES = 256
MAX_STDERR_BYTES = 2000
SETUP_FAILED_EXIT_CODE = 113


def serve_jobs(isolated: bool, library_paths: list[str]) -> None:
    """Run each job from standard input until it closes.

    Args:
        isolated: Whether to restrict access to files, the network and other processes.
        library_paths: The `sys.path` of Python programs.
    """
    isolation = None
    if isolated:
        try:
            isolation = _import_isolation_module()
            isolation.confine_worker()
        except Exception as error:
            sys.exit(str(error))
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    site.setquit()
    gc.freeze()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for line in sys.stdin:
        print(json.dumps(_run_job(SandboxJob(*json.loads(line)), isolation, library_paths)), flush=True)


def _import_isolation_module() -> ModuleType:
    if sys.platform not in ISOLATION_MODULE_BY_PLATFORM:
        raise OSError(f"the platform {sys.platform} is not supported")
    return importlib.import_module(f"{__package__}.{ISOLATION_MODULE_BY_PLATFORM[sys.platform]}")


def _run_job(job: SandboxJob, isolation: ModuleType | None, library_paths: list[str]) -> ProcessOutcome:
    with (
        tempfile.TemporaryFile(dir=job.working_directory) as stdin,
        tempfile.TemporaryFile(dir=job.working_directory) as stdout,
        tempfile.TemporaryFile(dir=job.working_directory) as stderr,
    ):
        stdin.write(job.stdin.encode(errors="replace"))
        stdin.seek(0)
        pid = os.fork()
        if pid == 0:
            _execute_in_child(job, [stdin, stdout, stderr], isolation, library_paths)
        monitor = ResourceMonitor(job, pid, [stdout, stderr])
        signal.signal(signal.SIGALRM, monitor.handle_alarm)
        signal.setitimer(signal.ITIMER_REAL, POLL_INTERVAL_SECONDS, POLL_INTERVAL_SECONDS)
        try:
            _, wait_status, usage = os.wait4(pid, 0)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            monitor.kill_process_group()
        exit_code = os.waitstatus_to_exitcode(wait_status)
        exceeded_limit = monitor.exceeded_limit
        if exit_code == -signal.SIGXFSZ or monitor.has_full_stream():
            exceeded_limit = "output-limit"
        elif exit_code == -signal.SIGXCPU or usage.ru_utime + usage.ru_stime > job.cpu_seconds:
            exceeded_limit = "cpu-limit"
        stdout_text = "" if exceeded_limit else _read_stream(stdout)
        return ProcessOutcome(exit_code, exceeded_limit, stdout_text, _read_stream(stderr, MAX_STDERR_BYTES))


def _read_stream(stream: IO[bytes], max_bytes: int = -1) -> str:
    stream.seek(0)
    return stream.read(max_bytes).decode(errors="replace")


def _execute_in_child(
    job: SandboxJob, standard_streams: list[IO[bytes]], isolation: ModuleType | None, library_paths: list[str]
) -> NoReturn:
    try:
        os.setsid()
        os.chdir(job.working_directory)
        os.environ.update(HOME=job.working_directory, TMPDIR=job.working_directory)
        for descriptor, stream in enumerate(standard_streams):
            os.dup2(stream.fileno(), descriptor)
        for signal_number in (signal.SIGALRM, signal.SIGTERM, signal.SIGXFSZ):
            signal.signal(signal_number, signal.SIG_DFL)
        _set_resource_limits(job)
        if not job.argv:
            job = job._replace(readable_paths=(*job.readable_paths, *library_paths))
        if isolation:
            isolation.confine_job(job)
        if job.argv:
            os.execv(job.argv[0], job.argv)
        sys.path[:] = library_paths
        sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
        sys.stdout = os.fdopen(1, "w", encoding="utf-8", errors="replace", closefd=False)
    except BaseException as error:
        os.write(2, f"sandbox: {error!r}".encode())
        os._exit(SETUP_FAILED_EXIT_CODE)
    try:
        harness.run_program(**job.harness_arguments or {})
    finally:
        os._exit(0)


def _set_resource_limits(job: SandboxJob) -> None:
    _set_resource_limit(resource.RLIMIT_CPU, job.cpu_seconds + 1)
    _set_resource_limit(resource.RLIMIT_FSIZE, job.output_bytes)
    _set_resource_limit(resource.RLIMIT_CORE, 0)
    _set_resource_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    if sys.platform == "linux":  # macOS ignores it, and relies on ResourceMonitor alone
        _set_resource_limit(resource.RLIMIT_DATA, job.memory_bytes)


def _set_resource_limit(resource_id: int, limit: int) -> None:
    _, hard_limit = resource.getrlimit(resource_id)
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    resource.setrlimit(resource_id, (limit, limit))
