import sys
import zipfile

import pytest
from codeprivacy import BenchError
from codeprivacy.data import downloads
from codeprivacy.data.downloads import download_archive
from support import serve_directory


@pytest.fixture
def archive_url(tmp_path, monkeypatch):
    """The URL of `tmp_path / "data.zip"` on a loopback server, with an empty cache and no aiohttp."""
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    monkeypatch.setenv("CODEPRIVACY_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("repo/data.txt", "content")
    with serve_directory(tmp_path) as (url, _):
        yield f"{url}/data.zip"


def test_archive_is_extracted_without_aiohttp(archive_url):
    assert (download_archive(archive_url) / "repo/data.txt").read_text() == "content"


def test_cached_archive_is_not_downloaded_again(archive_url, tmp_path):
    directory = download_archive(archive_url)
    (tmp_path / "data.zip").unlink()
    assert download_archive(archive_url) == directory


def test_corrupt_cache_is_downloaded_again(archive_url):
    (download_archive(archive_url) / "repo/data.txt").write_text("corrupt")
    assert (download_archive(archive_url) / "repo/data.txt").read_text() == "content"


def test_truncated_archive_is_rejected_and_not_cached(archive_url, tmp_path):
    archive_path = tmp_path / "data.zip"
    content = archive_path.read_bytes()
    archive_path.write_bytes(content[:-30])
    with pytest.raises(BenchError, match="not a valid ZIP archive"):
        download_archive(archive_url)
    archive_path.write_bytes(content)
    assert (download_archive(archive_url) / "repo/data.txt").is_file()


def test_http_error_names_the_url_and_the_data_option(archive_url):
    with pytest.raises(BenchError, match=r"(?s)data\.zip\.missing.*404.*--data"):
        download_archive(f"{archive_url}.missing")


def test_oversized_download_is_rejected(archive_url, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 10)
    with pytest.raises(BenchError, match="larger than 10 bytes"):
        download_archive(archive_url)
