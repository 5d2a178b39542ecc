"""Times whole membership runs. Only the downloaded wheels start cached."""

import argparse
import shutil
import tempfile
from pathlib import Path

from codeprivacy.core.paths import TASKS_DIRECTORY, get_cache_directory
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.releases import fetch_wheels
from timing import BENCH, time_command

HELP_REPEAT_COUNT = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["cmi-graybox", "cmi-blackbox", "cmi-whitebox"])
    arguments = parser.parse_args()

    fetch_wheels(Corpus.read(TASKS_DIRECTORY / "corpus").releases)
    help_seconds = min(time_command([BENCH, "--help"]).seconds for _ in range(HELP_REPEAT_COUNT))
    print(f"bench --help: {help_seconds:.2f} s")
    for task in arguments.tasks:
        with tempfile.TemporaryDirectory() as directory:
            cache_directory = Path(directory)
            shutil.copytree(get_cache_directory("wheels"), cache_directory / "wheels")
            cold = time_command([BENCH, "run", "--task", task], cache_directory)
            cached = time_command([BENCH, "run", "--task", task], cache_directory)
            cache_gb = sum(path.stat().st_size for path in cache_directory.rglob("*")) / 1e9
        print(f"\n{cold.output}")
        print(f"{task}: {cold.seconds:.0f} s, {cold.peak_gb:.2f} GB of memory, {cache_gb:.2f} GB of cache")
        print(f"repeated: {cached.seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
