"""Enforces by polling the resource limits that the kernel has no setting for."""

import os
import signal
import time
from contextlib import suppress
from typing import IO, Any

from codeprivacy.sandbox.jobs import SandboxJob

POLL_INTERVAL_SECONDS = 0.05
WALL_TIME_MULTIPLIER = 30  # of the CPU limit, so that a correct program passes on a heavily loaded machine
TOTAL_WRITE_MULTIPLIER = 16  # of the output limit, for all the bytes that a job writes
MAX_THREAD_COUNT = 256


class ResourceMonitor:
    """Kills the process group `pid` if it exceeds a limit of `job`. It writes to `output_streams`.

    Attributes:
        exceeded_limit: The first limit that was exceeded, if any.
    """

    def __init__(self, job: SandboxJob, pid: int, output_streams: list[IO[bytes]]) -> None:
        self.exceeded_limit: str | None = None
        self._job = job
        self._pid = pid
        self._output_streams = output_streams
        self._start_time = time.monotonic()
        self._last_cpu_seconds = 0.0
        self._idle_seconds = 0.0

    def has_full_stream(self) -> bool:
        """Return whether standard output or standard error has reached the output limit."""
        return any(
            os.fstat(stream.fileno()).st_size >= self._job.output_bytes for stream in self._output_streams
        )

    def kill_process_group(self) -> None:
        """Kill the process and its descendants, if any are still running."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)

    def handle_alarm(self, *_: object) -> None:
        """Check the limits once. This is the SIGALRM handler, called every `POLL_INTERVAL_SECONDS`."""
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # the next alarm must not interrupt a slow check
        import psutil  # most jobs end before the first alarm

        with suppress(psutil.Error):
            self.exceeded_limit = self.exceeded_limit or self._find_exceeded_limit(psutil.Process(self._pid))
        if self.exceeded_limit:
            self.kill_process_group()
        signal.signal(signal.SIGALRM, self.handle_alarm)

    def _find_exceeded_limit(self, process: Any) -> str | None:
        job = self._job
        if time.monotonic() - self._start_time > WALL_TIME_MULTIPLIER * job.cpu_seconds:
            return "wall-limit"
        cpu_times = process.cpu_times()
        cpu_seconds = cpu_times.user + cpu_times.system
        if cpu_seconds == self._last_cpu_seconds and process.status() != "running" and not job.is_compiler:
            self._idle_seconds += POLL_INTERVAL_SECONDS
        self._last_cpu_seconds = cpu_seconds
        if cpu_seconds > job.cpu_seconds:
            return "cpu-limit"
        if self._idle_seconds > job.cpu_seconds:
            return "sleep-limit"
        if process.memory_info().rss > job.memory_bytes:
            return "memory-limit"
        if process.num_threads() > MAX_THREAD_COUNT:
            return "process-limit"
        if (
            self.has_full_stream()
            or _count_written_bytes(process) > TOTAL_WRITE_MULTIPLIER * job.output_bytes
        ):
            return "output-limit"
        return None


def _count_written_bytes(process: Any) -> int:
    try:
        counters = process.io_counters()
        return max(counters.write_chars, counters.write_bytes)
    except Exception:  # only Linux has these counters
        return 0
