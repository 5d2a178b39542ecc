"""Times a command in its own process, from a cold cache by default."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BENCH = Path(sys.executable).with_name("bench")
# human-eval's command has no main guard, so it needs the fork start method, which is no longer the default.
HUMAN_EVAL = (
    sys.executable,
    "-c",
    "import multiprocessing; multiprocessing.set_start_method('fork'); "
    "import human_eval.evaluate_functional_correctness",
)
PRECISIONS = ("float32", "bfloat16")
# A process's peak memory starts at its parent's, so the parent is a small process.
MONITOR_SOURCE = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:])
print("\\n", time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(exit_code)
"""


@dataclass(frozen=True)
class Timing:
    """A command's wall-clock `seconds`, the `peak_gb` of its largest process, and its standard `output`."""

    seconds: float
    peak_gb: float
    output: str


def time_command(command: Sequence[object], cache_directory: Path | None = None) -> Timing:
    """Run `command` in an empty directory, with `cache_directory` or an empty cache. Exit if it fails."""
    with tempfile.TemporaryDirectory() as working_directory:
        process = subprocess.run(
            [sys.executable, "-S", "-c", MONITOR_SOURCE, *map(str, command)],
            cwd=working_directory,
            env=os.environ | {"CODEPRIVACY_CACHE": str(cache_directory or working_directory)},
            capture_output=True,
            text=True,
            check=False,
        )
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr[-3000:]}")
    output, _, last_line = process.stdout.rpartition("\n")
    seconds, peak_memory = map(float, last_line.split())
    units_per_gb = 1e9 if sys.platform == "darwin" else 1e6
    return Timing(seconds, peak_memory / units_per_gb, output)


def print_row(cells: Iterable[object]) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(titles: Sequence[str]) -> None:
    """Print `titles` as the header of a Markdown table."""
    print_row(titles)
    print("|---" * len(titles) + "|")
