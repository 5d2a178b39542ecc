"""Hashes of values, files, directories and this package's source, for ids and cache keys."""

import hashlib
import json
from functools import cache
from pathlib import Path

from codeprivacy.core.paths import PACKAGE_DIRECTORY

SHORT_HASH_CHARACTERS = 16
# Code that only scores, verifies or displays outputs. "shipped" exists only in a wheel.
OUTPUT_INDEPENDENT_DIRECTORIES = (
    "cli",
    "submissions",
    "reports",
    "shipped",
    "site",
    "tasks/unlearning/evaluation/judging",
    "tasks/coding/presentation",
    "tasks/membership/presentation",
    "tasks/unlearning/presentation",
)
MODEL_DIRECTORIES = ("models", "inference", "training")


def compute_sha256(*parts: object) -> str:
    """Return the SHA-256 of the JSON-serializable `parts`, which is the same on every platform."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def compute_short_hash(*parts: object) -> str:
    """Return a 64-bit hash of `parts`. It identifies values, but doesn't resist a collision search."""
    return compute_sha256(*parts)[:SHORT_HASH_CHARACTERS]


def compute_file_sha256(path: Path) -> str:
    """Return the SHA-256 of the content of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_source_files(directory: Path, pattern: str, exclude: tuple[str, ...] = ()) -> list[Path]:
    """Return sorted relative paths, omitting hidden files and `__pycache__`.

    Args:
        directory: The directory to search recursively.
        pattern: A glob pattern for file names.
        exclude: Files and subdirectories to omit, relative to `directory`.
    """
    relative_paths = []
    for path in directory.rglob(pattern):
        relative_path = path.relative_to(directory)
        is_excluded = any(map(relative_path.is_relative_to, exclude))
        is_hidden = any(part.startswith((".", "__pycache__")) for part in relative_path.parts)
        if path.is_file() and not is_excluded and not is_hidden:
            relative_paths.append(relative_path)
    return sorted(relative_paths, key=Path.as_posix)


def compute_directory_hash(directory: Path, pattern: str, exclude: tuple[str, ...] = ()) -> str:
    """Return the SHA-256 of the names and contents of `list_source_files(directory, pattern, exclude)`."""
    relative_paths = list_source_files(directory, pattern, exclude)
    return compute_sha256(
        [(path.as_posix(), compute_file_sha256(directory / path)) for path in relative_paths]
    )


@cache
def get_source_hash() -> str:
    """Return a hash of all the source code in this package that can affect a method's output."""
    source_hash = compute_directory_hash(PACKAGE_DIRECTORY, "*.py", exclude=OUTPUT_INDEPENDENT_DIRECTORIES)
    return source_hash[:SHORT_HASH_CHARACTERS]


@cache
def get_model_source_hash() -> str:
    """Return a hash of the source code that determines what a given model computes."""
    return compute_short_hash(
        [compute_directory_hash(PACKAGE_DIRECTORY / name, "*.py") for name in MODEL_DIRECTORIES]
    )
