import os
import subprocess
import sys

import pytest

TIMEOUT_SECONDS = 60
# Ray caches its token, so each case needs a new process.
CLIENT_SCRIPT = """
import sys
from codeprivacy.core.cluster import connect_to_cluster, map_on_cluster
from codeprivacy.core.errors import BenchError

try:
    with connect_to_cluster(sys.argv[1]):
        print(list(map_on_cluster(pow, 2, [1, 2, 3])))
except BenchError as error:
    print(error)
"""


def run_client(address, home_directory, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH_")}
    environment |= {"HOME": str(home_directory), **variables}
    command = [sys.executable, "-c", CLIENT_SCRIPT, address]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({}, id="missing"),
        pytest.param({"RAY_AUTH_TOKEN": "0" * 64}, id="incorrect"),
        pytest.param({"RAY_AUTH_TOKEN_PATH": "missing-file"}, id="unreadable"),
        pytest.param({"RAY_AUTH_MODE": "disabled"}, id="disabled"),
    ],
)
def test_invalid_token_error_explains_how_to_get_the_token(loopback_cluster_address, tmp_path, variables):
    result = run_client(loopback_cluster_address, tmp_path, **variables)
    assert result.stdout.startswith("could not authenticate to the Ray cluster"), result.stderr
    assert "ray get-auth-token" in result.stdout


def test_token_in_default_file_connects_without_warnings(loopback_cluster_address, tmp_path):
    token_path = tmp_path / ".ray" / "auth_token"
    token_path.parent.mkdir(mode=0o700)
    token_path.touch(mode=0o600)
    token_path.write_text(os.environ["RAY_AUTH_TOKEN"] + "\n")
    result = run_client(loopback_cluster_address, tmp_path)
    assert result.stdout == "[2, 4, 8]\n"
    assert result.stderr == ""
