"""Calls a function in new processes, which return all their memory to the system on exit."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from codeprivacy.core.errors import BenchError, MethodError
from codeprivacy.core.files import write_text
from codeprivacy.core.scratch import create_scratch_directory
from codeprivacy.core.workers import allow_allocator_tuning

# As in the CLI, a high threshold keeps the garbage collector from scanning torch's modules during import.
WORKER_SCRIPT = f"import gc; gc.set_threshold(100_000); from {__name__} import run_worker; run_worker()"
LOG_TAIL_CHARACTERS = 2000
POLL_INTERVAL_SECONDS = 0.05
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


def run_in_subprocess(function: Callable[[Path], Any], *, description: str, process_count: int = 1) -> Any:
    """Call `function(temp_directory)` in `process_count` new processes and return rank 0's result.

    If one process fails, all are terminated. The caller should first release its cached device memory.

    Args:
        function: A picklable callable that returns a JSON-serializable value.
        description: Completes "the process that ..." in error messages, such as "trained its model".
        process_count: If above 1, each process gets the variables that accelerate's launcher sets.
    """
    with create_scratch_directory() as temp_directory, ExitStack() as stack:
        (temp_directory / "request").write_bytes(pickle.dumps(function))
        workers = [_start_worker(stack, temp_directory, rank, process_count) for rank in range(process_count)]
        exit_codes = _wait_for_completion_or_failure(workers)
        if error_paths := list(temp_directory.glob("error-*")):
            first_error_path = min(error_paths, key=lambda path: path.stat().st_mtime_ns)
            raise MethodError(first_error_path.read_text(encoding="utf-8"))
        reply_path = temp_directory / "reply"
        if any(exit_codes) or not reply_path.exists():
            raise _build_exit_error(description, exit_codes, temp_directory)
        return json.loads(reply_path.read_bytes())


def run_worker() -> None:
    """Run the pickled function in a child process. `sys.argv` holds its directory, rank and world size."""
    temp_directory = Path(sys.argv[1])
    rank = int(sys.argv[2])
    process_count = int(sys.argv[3])
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    allow_allocator_tuning()
    try:
        function = pickle.loads((temp_directory / "request").read_bytes())
        result = function(temp_directory)
    except (BenchError, OSError) as error:
        write_text(temp_directory / f"error-{rank}", str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    if rank == 0:
        write_text(temp_directory / "reply", json.dumps(result))
    if process_count > 1:
        # gloo's threads can abort a process while Python shuts down.
        sys.stdout.flush()
        os._exit(0)


def _start_worker(
    stack: ExitStack, temp_directory: Path, rank: int, process_count: int
) -> subprocess.Popen[bytes]:
    """Start the process of `rank`, which is terminated when `stack` closes."""
    command = [sys.executable, "-P", "-c", WORKER_SCRIPT, str(temp_directory), str(rank), str(process_count)]
    log_file = None
    if rank > 0:
        log_file = stack.enter_context((temp_directory / f"log-{rank}").open("wb"))
    environment = dict(os.environ)
    if process_count > 1:
        environment |= _build_distributed_environment(rank, process_count)
    worker = stack.enter_context(
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stderr=log_file)
    )
    stack.callback(worker.terminate)
    return worker


def _wait_for_completion_or_failure(workers: list[subprocess.Popen[bytes]]) -> list[int | None]:
    """Return the exit codes once all `workers` have exited or one has failed. None means still running."""
    while True:
        exit_codes = [worker.poll() for worker in workers]
        if any(exit_codes) or None not in exit_codes:
            return exit_codes
        time.sleep(POLL_INTERVAL_SECONDS)


def _build_exit_error(description: str, exit_codes: list[int | None], temp_directory: Path) -> MethodError:
    failed_rank = next((rank for rank, exit_code in enumerate(exit_codes) if exit_code), 0)
    message = f"the process that {description} ended with status {exit_codes[failed_rank]}."
    if failed_rank > 0:  # rank 0 writes to the terminal
        log_text = (temp_directory / f"log-{failed_rank}").read_text(errors="replace")
        message += f"\n{log_text[-LOG_TAIL_CHARACTERS:]}"
    return MethodError(message.strip())


def _exit_with_parent() -> None:
    """Exit when the parent's pipe closes, because an orphaned worker would race with the resumed run."""
    os.read(0, 1)
    os._exit(1)


def _build_distributed_environment(rank: int, process_count: int) -> dict[str, str]:
    return {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(process_count),
        "LOCAL_WORLD_SIZE": str(process_count),
        "OMP_NUM_THREADS": str(max(1, _get_thread_count() // process_count)),
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    }


def _get_thread_count() -> int:
    """Return this process's intra-op thread count. Distributed callers have already imported torch."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    return os.cpu_count() or 1
