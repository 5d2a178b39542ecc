"""Each long command is killed, run twice at once, left with truncated files and given a full disk.

Afterwards the same command must give the result of an uninterrupted run.
"""

import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from codeprivacy.core.files import has_valid_checksum, write_with_checksum
from codeprivacy.core.paths import get_cache_directory
from fixtures.small_coder import write_secrets_csv
from human_eval.data import read_problems
from support import write_json_lines

KILL_COUNT = 3
# The keys that differ between two runs of the same work.
INCIDENTAL_KEYS = {"cost", "environment", "report", "seconds", "folder", "revision"}
OUTPUT_NAME = "output"
# A name in braces is a fixture or an input file.
COMMANDS = {
    "encoder-attacks": "run --task {small}/graybox --method buzzer-direct",
    "generator-attacks": "run --task {small_generator}/generative --method reference",
    "sweep": "sweep --task {small}/blackbox --method doc-distance --vary p=1,2",
    "pass-at-k": "run --task humaneval --model {small_generator}/base --limit 20",
    "score": "score {samples_path} --task humaneval",
    "unlearning": "run --task {small_coder}/forget --method ga-gd",
    "prepare": "prepare --task {small_generator}/generative --out output",
    "audit": "audit {small_generator}/seen --unseen {small_generator}/unseen "
    "--model {small_generator}/target",
    "unlearn": "unlearn --model {small_coder}/coder/target --secrets {secrets_path} --limit 1 --out output",
}


class Workspace:
    """A working directory, with a cache that holds only the downloads, in which one command runs."""

    def __init__(self, directory, arguments):
        self.command = [sys.executable, "-m", "codeprivacy", *arguments, "--json"]
        self.directory = Path(directory).resolve()
        (self.directory / "cache").mkdir(parents=True)
        for name in ("corpus", "wheels"):
            shutil.copytree(get_cache_directory(name), self.directory / "downloads" / name)
            (self.directory / "cache" / name).symlink_to(self.directory / "downloads" / name)

    def start_command(self, wrapper=()):
        return subprocess.Popen(
            [*wrapper, *self.command],
            cwd=self.directory,
            env=os.environ | {"CODEPRIVACY_CACHE": str(self.directory / "cache")},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_to_completion(self):
        shutil.rmtree(self.directory / OUTPUT_NAME, ignore_errors=True)
        return read_output(self.start_command())

    def run_and_kill(self, delay_seconds):
        process = self.start_command()
        try:
            process.communicate(timeout=delay_seconds)
        except subprocess.TimeoutExpired:
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            process.wait()
            _, survivors = psutil.wait_procs(children, timeout=20)
            assert not [child.cmdline() for child in survivors if child.status() != psutil.STATUS_ZOMBIE]
        shutil.rmtree(self.directory / OUTPUT_NAME, ignore_errors=True)


def read_output(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr[-3000:]
    return dict(flatten_json(json.loads(stdout)))


def flatten_json(value, path=()):
    """Yield the path and value of each leaf of `value`, except under `INCIDENTAL_KEYS`."""
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in INCIDENTAL_KEYS:
            yield from flatten_json(child, (*path, key))


@pytest.fixture(scope="module")
def secrets_path(tmp_path_factory):
    return write_secrets_csv(tmp_path_factory.mktemp("inputs") / "secrets.csv")


@pytest.fixture(scope="module")
def samples_path(tmp_path_factory):
    samples = [
        {"task_id": task_id, "completion": f"{problem['canonical_solution']}# {index}"}
        for task_id, problem in read_problems().items()
        for index in range(3)
    ]
    return write_json_lines(tmp_path_factory.mktemp("inputs") / "samples.jsonl", samples)


@pytest.fixture(scope="module", params=COMMANDS)
def reference_run(request, tmp_path_factory):
    """A command's `arguments`, and the `output` and `seconds` of an uninterrupted run."""
    template = COMMANDS[request.param]
    paths = {name: request.getfixturevalue(name) for name in re.findall(r"{(\w+)}", template)}
    arguments = [argument.format_map(paths) for argument in template.split()]
    start_time = time.monotonic()
    output = Workspace(tmp_path_factory.mktemp("reference"), arguments).run_to_completion()
    return SimpleNamespace(
        name=request.param,
        arguments=arguments,
        output=pytest.approx(output, abs=2e-3),
        seconds=time.monotonic() - start_time,
    )


@pytest.mark.faults
def test_a_killed_command_resumes(reference_run):
    rng = random.Random(reference_run.name)
    workspace = Workspace("killed", reference_run.arguments)
    for _ in range(KILL_COUNT):
        workspace.run_and_kill(rng.uniform(0.4, 0.9) * reference_run.seconds)
    assert workspace.run_to_completion() == reference_run.output


@pytest.mark.faults
def test_truncated_files_are_rebuilt(reference_run):
    rng = random.Random(reference_run.name)
    workspace = Workspace("truncated", reference_run.arguments)
    workspace.run_and_kill(0.9 * reference_run.seconds)
    for path in workspace.directory.rglob("*"):
        if path.is_file() and "downloads" not in path.parts:
            os.truncate(path, int(rng.random() * path.stat().st_size))
    assert workspace.run_to_completion() == reference_run.output


@pytest.mark.faults
def test_two_concurrent_runs_do_not_corrupt_each_other(reference_run):
    workspace = Workspace("concurrent", reference_run.arguments)
    processes = [workspace.start_command(), workspace.start_command()]
    if OUTPUT_NAME in reference_run.arguments:
        # An output directory is never overwritten, so the second run may be refused.
        stderr = "".join(process.communicate()[1] for process in processes)
        assert sorted(process.returncode for process in processes) in ([0, 0], [0, 2]), stderr
        assert "Traceback" not in stderr
    else:
        assert [read_output(process) for process in processes] == [reference_run.output] * 2


@pytest.mark.faults
def test_a_full_disk_is_named(reference_run):
    workspace = Workspace("full", reference_run.arguments)
    # In a new mount namespace, the working directory and the cache are on a disk of 40 KB.
    script = """mkdir tiny; mount -t tmpfs -o size=40k none tiny; cp -a cache tiny; cd tiny
        CODEPRIVACY_CACHE="$PWD/cache" exec "$@" """
    process = workspace.start_command(["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"])
    _, stderr = process.communicate()
    assert process.returncode == 2, stderr[-3000:]
    assert "Traceback" not in stderr
    assert "is full" in stderr


@pytest.mark.faults
@pytest.mark.parametrize(
    ("file_name", "chunk", "repeat_count", "arguments", "expected_message"),
    [
        ("a.jsonl.gz", b"x" * 2**20, 300, ["score", "a.jsonl.gz", "--task", "humaneval"], "256 MiB a line"),
        (
            "a.jsonl.gz",
            b"\n" * 2**20,
            300,
            ["score", "a.jsonl.gz", "--task", "humaneval"],
            "10,000,000 lines",
        ),
        ("a.jsonl", b"[", 10**5, ["score", "a.jsonl", "--task", "humaneval"], "nested too deeply"),
        (
            "a.csv",
            b"x" * 2**20,
            65,
            ["unlearn", "--secrets", "a.csv", "--model", "m", "--out", "o"],
            "64 MiB",
        ),
        ("task.toml", b"#", 10**5 + 1, ["run", "--task", "."], "100,000 bytes"),
        (
            "submission.toml",
            b"#",
            10**5 + 1,
            ["run", "--task", "cmi-graybox", "--method", "."],
            "100,000 bytes",
        ),
    ],
    ids=["long-line", "many-lines", "deep", "secrets", "task", "submission"],
)
def test_a_file_past_its_limit_is_refused_within_2_gb(
    file_name, chunk, repeat_count, arguments, expected_message
):
    if file_name.endswith(".gz"):
        chunk = gzip.compress(chunk)
    Path(file_name).write_bytes(chunk * repeat_count)
    command = ["prlimit", f"--data={2 * 2**30}", sys.executable, "-m", "codeprivacy", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert process.returncode == 2, process.stderr
    assert expected_message in process.stderr


def test_a_damaged_intermediate_directory_is_removed():
    directory = Path("step")
    with write_with_checksum(directory) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "weights").write_bytes(b"12345")
    assert has_valid_checksum(directory)
    os.truncate(directory / "weights", 3)
    assert not has_valid_checksum(directory)
    assert not directory.exists()
