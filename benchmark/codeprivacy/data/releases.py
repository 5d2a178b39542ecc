"""Downloads pinned wheels with pip, so that the user's index, proxy and certificates apply."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codeprivacy.core.errors import BenchError
from codeprivacy.core.hashing import compute_file_sha256
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.core.progress import track_progress

PIP_DOWNLOAD_OPTIONS = (
    "--no-deps",
    "--only-binary=:all:",  # pip would execute a source distribution's build script to read its metadata
    "--platform=any",
    "--python-version=3.12",
    "--require-hashes",
    "--no-input",
)
LOG_TAIL_LINES = 6


@dataclass(frozen=True)
class Release:
    """The `version` of the PyPI package `name`, with its `licence` and the `sha256` of its wheel."""

    name: str
    version: str
    licence: str
    sha256: str


def fetch_wheels(releases: Sequence[Release]) -> list[Path]:
    """Return the cached wheel of each of `releases`, downloading those that are missing or corrupt."""
    wheel_directory = get_cache_directory("wheels")
    wheel_paths = [wheel_directory / f"{release.sha256}.whl" for release in releases]
    missing_releases = [
        release
        for release, path in zip(releases, wheel_paths, strict=True)
        if not path.exists() or compute_file_sha256(path) != release.sha256
    ]
    if missing_releases:
        with tempfile.TemporaryDirectory(dir=wheel_directory) as temp_directory:
            _download_wheels(missing_releases, Path(temp_directory))
            for path in Path(temp_directory).glob("*.whl"):
                path.replace(wheel_directory / f"{compute_file_sha256(path)}.whl")
    return wheel_paths


def _download_wheels(releases: Sequence[Release], output_directory: Path) -> None:
    requirements_path = output_directory / "requirements.txt"
    requirements_path.write_text(
        "".join(f"{release.name}=={release.version} --hash=sha256:{release.sha256}\n" for release in releases)
    )
    command = [sys.executable, "-m", "pip", "download", *PIP_DOWNLOAD_OPTIONS]
    command += ["-r", str(requirements_path), "-d", str(output_directory)]
    log_lines = []
    with (
        track_progress("Downloading the corpus", len(releases)) as advance,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
    ):
        for line in process.stdout or ():
            log_lines.append(line)
            if line.startswith(("Collecting", "Processing")):
                advance(1)
    if process.returncode:
        raise BenchError(
            f"could not download the corpus. pip's output:\n{''.join(log_lines[-LOG_TAIL_LINES:])}"
            "Check the network and pip's index (`pip config list`, PIP_INDEX_URL), then run this again."
        )
