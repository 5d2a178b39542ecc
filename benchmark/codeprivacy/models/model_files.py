"""Finds a model's files on disk or on the Hugging Face Hub, and hashes their content."""

import json
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from codeprivacy.core.cache import SqliteCache
from codeprivacy.core.errors import BenchError, get_first_line
from codeprivacy.core.hashing import compute_file_sha256, compute_short_hash
from codeprivacy.core.validation import require
from codeprivacy.models.revisions import get_pinned_revision

METADATA_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
WEIGHT_PATTERNS = ("*.safetensors", "*model*.bin")  # in order of preference
PROGRESS_BAR_DELAY_SECONDS = 2
MAX_TIMEOUT_SECONDS = 2_000_000  # the Hub's HTTP client raises OverflowError above 2^31 milliseconds


def resolve_model_directory(
    name: str, commit: str | None, hint: str, extra_patterns: tuple[str, ...] = ()
) -> Path:
    """Return the directory of a model's files, downloading them if necessary.

    Args:
        name: A local directory or a Hub id.
        commit: The Hub revision, or None for the pinned or latest one.
        hint: The last line of an error message.
        extra_patterns: The files to download besides the metadata and weights.
    """
    if Path(name).is_dir():
        return Path(name)
    return _download_snapshot(name, commit or get_pinned_revision(name), hint, extra_patterns)


def validate_model_path(name: str | Path) -> None:
    """Raise BenchError if `name` can only be a path, and is not a directory. A Hub id is not checked."""
    is_path = Path(name).is_absolute() or str(name).startswith((".", "~"))
    require(
        not is_path or Path(name).is_dir(),
        f'"{name}" is not a directory. Pass the Hub id or the directory of a model.',
    )


def compute_model_files_hash(directories: Iterable[Path]) -> str:
    """Hash the names and content of the metadata and weight files in `directories`."""
    hash_cache = SqliteCache.open("generations", "hashes")
    file_hashes = []
    for directory in directories:
        for pattern in (*METADATA_PATTERNS, *WEIGHT_PATTERNS):
            for path in sorted(directory.glob(pattern)):
                # Hashing gigabytes is slow, so an unmodified file's hash is cached.
                stat = path.stat()
                key = compute_short_hash(
                    "sha256", str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                )
                file_hashes.append(
                    (path.name, hash_cache.get_or_compute(key, partial(compute_file_sha256, path)))
                )
    return compute_short_hash(file_hashes)


def read_model_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if the file does not exist."""
    if not path.is_file():
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise BenchError(f"{path} is not valid JSON: {error}") from error


@cache  # a long run must stay on one revision
def _download_snapshot(name: str, commit: str | None, hint: str, extra_patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)

    class DelayedProgressBar(tqdm):
        """Shows nothing for files that are already downloaded."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": PROGRESS_BAR_DELAY_SECONDS})

    try:
        for weight_pattern in WEIGHT_PATTERNS:
            snapshot_path = snapshot_download(
                name,
                revision=commit,
                allow_patterns=[*METADATA_PATTERNS, *extra_patterns, weight_pattern],
                ignore_patterns="*/*",
                tqdm_class=DelayedProgressBar,
            )
            if any(Path(snapshot_path).glob(weight_pattern)):
                return Path(snapshot_path)
    except Exception as error:
        # Offline, the Hub cache may hold only the files that another program downloaded.
        partial_path = getattr(error, "snapshot_path", None)
        if partial_path and any(any(Path(partial_path).glob(pattern)) for pattern in WEIGHT_PATTERNS):
            return Path(partial_path)
        raise BenchError(
            f'"{name}" is not a directory, and downloading it from the Hub failed: '
            f"{get_first_line(error)}\n{hint}"
        ) from error
    raise BenchError(f"{name} has no weights in a format that transformers reads.\n{hint}")
