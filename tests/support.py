"""Functions that several test files use."""

import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from filelock import FileLock
from fork_server import run_forked

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the public data samples are not beside the checkout"
)


def run_bench(*arguments, python=sys.executable, **environment):
    """Run the `bench` command with `arguments` and extra `environment` variables, capturing its output."""
    command = [python, "-m", "codeprivacy", *map(str, arguments)]
    # An interpreter and its libraries read some variables only when they start.
    if python == sys.executable and not environment:
        return run_forked(command)
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def read_documented_commands(page_path):
    """Return the arguments of each `bench` command in the shell blocks of the page at `page_path`."""
    shell_blocks = re.findall(r"```sh\n(.*?)```", page_path.read_text(), re.DOTALL)
    script = "".join(shell_blocks).replace("\\\n", "").replace("$SECRET", "1")
    command_lines = re.findall(r"^(?:\./)?bench (.*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in command_lines]


def get_shared_directory(tmp_path_factory, name):
    """Return the directory `name`, which all processes of a test run share."""
    parent_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        parent_directory = parent_directory.parent
    directory = parent_directory / name
    directory.mkdir(exist_ok=True)
    return directory


def build_once(build):
    """Turn `build(directory, *fixtures)` into a fixture that returns `directory`, built once per test run."""

    def get_directory(request, tmp_path_factory):
        directory = get_shared_directory(tmp_path_factory, build.__name__)
        fixture_names = list(inspect.signature(build).parameters)[1:]
        fixture_values = [request.getfixturevalue(name) for name in fixture_names]
        with FileLock(directory.with_suffix(".lock")):
            if not directory.with_suffix(".built").exists():
                build(directory, *fixture_values)
                directory.with_suffix(".built").touch()
        return directory

    return pytest.fixture(get_directory, scope="session", name=build.__name__)


def write_json_lines(path, rows):
    """Write `rows` to `path` as JSON Lines, and return `path`."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@contextmanager
def serve_directory(directory):
    """Serve `directory` on the loopback interface. Yields the URL and the list of requested paths."""
    requested_paths = []

    class RecordingHandler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(RecordingHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requested_paths
        server.shutdown()
