"""Times every feature. Run `scripts/setup perf` first, to install the peers.

Each runs at two sizes, through the command and the Python API, from a cold cache and then a warm one. A row
with peers is the best of its rounds, in which the programs alternate. Finished rows are saved, and are
measured again only if that file is deleted.
"""

import argparse
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

from codeprivacy.core.files import write_text
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.models.device import get_device_name
from timing import BENCH, ROOT, print_header, print_row, time_command
from workloads import PRECISION, WORKLOAD_BUILDERS, Workload, measure_peak_flops

TITLES = (
    "Feature",
    "Size",
    "Command: cold, cached (s)",
    "Python: cold, cached (s)",
    "Peak GB",
    "Peer's time over ours",
    "Matrix share, of GFLOP/s",
)
# The Python times exclude the process's start, and the imports that a script pays for once.
CALL_SOURCE = """
import pickle, shutil, sys, time, codeprivacy
name, arguments, options, imports, run_count = pickle.loads(open(sys.argv[1], "rb").read())
if __name__ == "__main__":
    exec(imports)
    for _ in range(run_count):
        shutil.rmtree("output", ignore_errors=True)
        start_time = time.perf_counter()
        getattr(codeprivacy, name)(*arguments, **options)
        print("\\nseconds", time.perf_counter() - start_time)
"""


def create_cold_cache(directory: Path) -> Path:
    """Copy only the downloaded corpus into `directory`, and return it."""
    shutil.copytree(get_cache_directory("corpus"), directory / "corpus")
    return directory


def time_python_call(workload: Workload, directory: Path) -> list[float]:
    """Return the seconds of `workload`'s API call: cold, and cached if it has a cache."""
    call_path = directory / "call"
    call_path.write_bytes(pickle.dumps((*workload.call, workload.imports, 2 if workload.is_cached else 1)))
    timing = time_command(
        [sys.executable, "-c", CALL_SOURCE, call_path], create_cold_cache(directory / "python")
    )
    return [float(line.split()[1]) for line in timing.output.splitlines() if line.startswith("seconds ")]


def measure_workload(workload: Workload, directory: Path, round_count: int) -> list[str]:
    """Return the cells of `workload`'s row, using the scratch `directory` and `round_count` rounds."""
    command = [BENCH, *workload.command]
    cold_timings = []
    peer_seconds = {name: [] for name in workload.peers}
    for round_index in range(round_count if workload.peers else 1):
        cache_directory = create_cold_cache(directory / f"command-{round_index}")
        cold_timings.append(time_command(command, cache_directory))
        for name, peer_command in workload.peers.items():
            peer_seconds[name].append(time_command(peer_command).seconds)
    command_seconds = [min(timing.seconds for timing in cold_timings)]
    if workload.is_cached:
        command_seconds.append(time_command(command, cache_directory).seconds)

    # A shared machine's speed drifts, so the peak is measured before and after the call.
    peak_flops = measure_peak_flops(PRECISION)
    python_seconds = time_python_call(workload, directory)
    peak_flops = max(peak_flops, measure_peak_flops(PRECISION))

    peer_ratios = sorted((min(seconds) / command_seconds[0], name) for name, seconds in peer_seconds.items())
    matrix_share = workload.flops / python_seconds[0] / peak_flops
    return [
        workload.size,
        ", ".join(f"{seconds:.1f}" for seconds in command_seconds),
        ", ".join(f"{seconds:.1f}" for seconds in python_seconds),
        f"{cold_timings[0].peak_gb:.1f}",
        "; ".join(f"{name} {ratio:.2f}" for ratio, name in peer_ratios),
        f"{matrix_share:.0%} of {peak_flops / 1e9:.0f}" if workload.flops else "",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", choices=WORKLOAD_BUILDERS)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--rounds", type=int, default=2, help="of each row that has peers")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "everything.json")
    arguments = parser.parse_args()

    rows = json.loads(arguments.out.read_bytes()) if arguments.out.exists() else {}
    print(f"{get_device_name()}, {PRECISION}\n")
    print_header(TITLES)
    for name in arguments.features or WORKLOAD_BUILDERS:
        for scale in arguments.scales:
            key = f"{name} {scale}"
            if key not in rows:
                with tempfile.TemporaryDirectory() as directory:
                    workload = WORKLOAD_BUILDERS[name](scale, Path(directory))
                    rows[key] = measure_workload(workload, Path(directory), arguments.rounds)
                write_text(arguments.out, json.dumps(rows, indent=1))
            print_row([f"`{name}`" if scale == arguments.scales[0] else "", *rows[key]])


if __name__ == "__main__":
    main()
