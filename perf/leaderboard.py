"""Times `bench leaderboard` on the shipped entries and on many copies, and a large board in Chromium."""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from timing import BENCH, ROOT, time_command
from workloads import copy_entries

SORT_SOURCE = """() => {
    const startTime = performance.now();
    document.querySelector("[data-sort=seconds] button").click();
    document.body.getBoundingClientRect();
    return [performance.now() - startTime, document.querySelectorAll("[data-entry]").length];
}"""


def time_build(*options):
    timing = time_command([BENCH, "leaderboard", *options])
    print(f"{timing.seconds:.1f} s, {timing.peak_gb:.2f} GB: {timing.output.strip()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=500, help="copies of the shipped entries to add")
    entry_count = parser.parse_args().entries

    time_build()
    with tempfile.TemporaryDirectory() as directory:
        site_directory = Path(directory, "site")
        submissions = copy_entries(sorted((ROOT / "submissions").iterdir()), entry_count, Path(directory))
        time_build("--submissions", submissions, "--out", site_directory)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto((site_directory / "cmi-graybox" / "index.html").as_uri())
            load_ms = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
            sort_ms, row_count = page.evaluate(SORT_SOURCE)
    print(f"A board of {row_count} rows loads in {load_ms:.0f} ms and sorts in {sort_ms:.0f} ms.")


if __name__ == "__main__":
    main()
