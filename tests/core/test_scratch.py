import subprocess
import sys
from pathlib import Path

import pytest
from codeprivacy.core.scratch import create_scratch_directory

OWNER_SCRIPT = """
from codeprivacy.core.scratch import create_scratch_directory
with create_scratch_directory() as directory:
    (directory / "model").touch()
    print(directory, flush=True)
    input()
"""


@pytest.fixture
def owner_process(empty_cache):
    """A process that holds a scratch directory, and the path of that directory."""
    command = [sys.executable, "-c", OWNER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process, Path(process.stdout.readline().strip())
        process.kill()


def test_directory_of_running_process_is_kept(owner_process):
    _, directory = owner_process
    with create_scratch_directory():
        assert (directory / "model").exists()


def test_nested_block_keeps_outer_directory(empty_cache):
    with create_scratch_directory() as outer_directory, create_scratch_directory():
        assert outer_directory.is_dir()


def test_directory_of_killed_process_is_removed(owner_process, empty_cache):
    process, _ = owner_process
    process.kill()
    process.wait()
    with create_scratch_directory():
        pass
    assert not list((empty_cache / "scratch").iterdir())
