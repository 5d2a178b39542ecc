"""A pool of worker processes that run untrusted programs, one per core."""

import json
import os
import queue
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from codeprivacy.core.errors import BenchError
from codeprivacy.core.paths import PACKAGE_DIRECTORY
from codeprivacy.core.validation import require
from codeprivacy.sandbox.jobs import ProcessOutcome, SandboxJob

WORKER_ENVIRONMENT = {
    "PATH": os.defpath,
    "LC_ALL": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENSSL_CONF": os.devnull,
    "MALLOC_ARENA_MAX": "2",
}
WORKER_SCRIPT = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv.pop()); "
    "from codeprivacy.sandbox.worker import serve_jobs; serve_jobs(*arguments)"
)
NO_SANDBOX_HINT = "In a disposable container or VM, --unsafe-no-sandbox runs code without it."


class Sandbox:
    """A context manager that runs jobs with resource limits.

    Args:
        isolated: Whether to also restrict access to files, the network and other processes.
    """

    def __init__(self, isolated: bool = True) -> None:
        require(os.name == "posix", "generated code can't be run on this system. On Windows, use WSL 2.")
        self.isolated = isolated
        core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._executor = ThreadPoolExecutor(core_count)
        self._workers: list[subprocess.Popen[str]] = []
        self._idle_workers: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._executor.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.terminate()
        self._executor.shutdown()
        for worker in self._workers:
            # Leaving a Popen's context closes its pipes and waits for it.
            with suppress(BrokenPipeError), worker:
                pass

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` for each of `items`, in order, using one thread per core."""
        return self._executor.map(function, items)

    def run_job(self, job: SandboxJob) -> ProcessOutcome:
        """Run `job` on an idle worker, or a new one, and wait for its outcome."""
        try:
            worker = self._idle_workers.get_nowait()
        except queue.Empty:
            worker = self._start_worker()
        assert worker.stdin and worker.stdout and worker.stderr
        with suppress(BrokenPipeError):
            print(json.dumps(job), file=worker.stdin, flush=True)
        reply = worker.stdout.readline()
        if not reply:
            raise self.build_unavailable_error(worker.stderr.read().strip() or "its worker was killed")
        self._idle_workers.put(worker)
        return ProcessOutcome(*json.loads(reply))

    def build_unavailable_error(self, reason: str) -> BenchError:
        """Return the error for a sandbox that can't be used on this machine because of `reason`."""
        message = f"the sandbox doesn't work here: {reason}."
        if self.isolated:
            message += f"\n{NO_SANDBOX_HINT}"
        return BenchError(message)

    def _start_worker(self) -> subprocess.Popen[str]:
        require(not self._is_closed, "the sandbox is closed.")
        worker_import_paths = [*filter(None, sys.path), str(PACKAGE_DIRECTORY.parent)]
        arguments = json.dumps([worker_import_paths, self.isolated, _list_library_paths()])
        environment = dict(WORKER_ENVIRONMENT)
        if "LD_LIBRARY_PATH" in os.environ:
            environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        worker = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", WORKER_SCRIPT, arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
            start_new_session=True,
        )
        self._workers.append(worker)
        return worker


def _list_library_paths() -> list[str]:
    """Programs may import the standard library and installed packages, but not the user's modules."""
    stdlib_directory = Path(sysconfig.get_path("stdlib"))
    return [
        str(stdlib_directory),
        str(stdlib_directory / "lib-dynload"),
        *site.getsitepackages(),
        str(stdlib_directory.parent),
    ]


@contextmanager
def create_job_directory(files: dict[str, str] | None = None) -> Iterator[str]:
    """Yield a new directory with `files` (text by name), and then remove it with all its contents."""
    directory = tempfile.mkdtemp(prefix="codeprivacy-")
    try:
        for name, text in (files or {}).items():
            Path(directory, name).write_text(text, encoding="utf-8", errors="replace")
        yield directory
    finally:
        try:
            Path(directory).rmdir()
        except OSError:
            # shutil.rmtree fails on directories that are unreadable or nested a thousand deep.
            subprocess.run(["sh", "-c", 'chmod -R u+rwx "$0"; rm -rf "$0"', directory], check=False)
