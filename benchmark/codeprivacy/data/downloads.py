"""Downloads pinned files and archives into the cache."""

import http.client
import urllib.request
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from codeprivacy.core.cache import get_or_build_directory
from codeprivacy.core.errors import BenchError
from codeprivacy.core.files import write_atomically
from codeprivacy.core.hashing import compute_file_sha256, compute_short_hash
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.core.progress import track_progress
from codeprivacy.core.validation import require

MAX_DOWNLOAD_BYTES = 4 * 2**30
CHUNK_BYTES = 2**20
TIMEOUT_SECONDS = 60
DOWNLOAD_HINT = "Try again, or get the data another way and pass --data PATH."


@dataclass(frozen=True)
class DownloadSource:
    """The `url` and pinned `sha256` of a data file, and the programming `language` of its contents."""

    url: str
    sha256: str
    language: str = "python"


def download_pinned_file(source: DownloadSource) -> Path:
    """Return the cached file of `source`, downloading it if it is missing or has another hash."""
    suffix = Path(source.url.rpartition("/")[2]).suffix
    path = get_cache_directory("downloads") / f"{source.sha256[:16]}{suffix}"
    if path.exists() and compute_file_sha256(path) == source.sha256:
        return path
    with write_atomically(path) as temp_path:
        _download_file(source.url, temp_path)
        require(
            compute_file_sha256(temp_path) == source.sha256,
            f"{source.url} doesn't have its pinned hash.\n{DOWNLOAD_HINT}",
        )
    return path


def download_archive(url: str) -> Path:
    """Return the cached directory with the contents of the ZIP archive at `url`.

    `url` must name a commit. GitHub does not keep an archive's bytes stable, so it has no pinned hash.
    """
    directory = get_cache_directory("downloads") / compute_short_hash(url)
    return get_or_build_directory(directory, partial(_download_and_extract, url))


def _download_and_extract(url: str, output_directory: Path) -> None:
    output_directory.mkdir()
    archive_path = output_directory / ".download.zip"
    _download_file(url, archive_path)
    try:
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(output_directory)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BenchError(f"{url} is not a valid ZIP archive: {error}\n{DOWNLOAD_HINT}") from error
    archive_path.unlink()


def _download_file(url: str, output_path: Path) -> None:
    """Write the response body of `url` to `output_path`."""
    label = f"Downloading {url.rpartition('/')[2]}"
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            output_path.open("wb") as file,
            track_progress(label, response.length or MAX_DOWNLOAD_BYTES) as advance,
        ):
            while chunk := response.read(CHUNK_BYTES):
                advance(file.write(chunk))
                require(
                    file.tell() <= MAX_DOWNLOAD_BYTES,
                    f"{url} is larger than {MAX_DOWNLOAD_BYTES:,} bytes.\n{DOWNLOAD_HINT}",
                )
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise BenchError(f"could not download {url}: {error}\n{DOWNLOAD_HINT}") from error
