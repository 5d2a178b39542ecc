"""Every program here targets only files, processes and loopback servers that its test creates."""

import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from functools import partial
from pathlib import Path

import psutil
import pytest
from codeprivacy.sandbox.jobs import MIB, SandboxJob
from codeprivacy.sandbox.python import run_python
from codeprivacy.sandbox.sandbox import Sandbox, create_job_directory
from support import run_bench, serve_directory, write_json_lines

CHECK_SOURCE = "\ndef check(candidate):\n    assert candidate() == [42]\n"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="tests Linux's isolation")


def get_cause(sandbox, body, **limits):
    """Return the verdict's cause for a function with `body` that must return [42]."""
    source = "def f():\n" + textwrap.indent(textwrap.dedent(body), "    ") + CHECK_SOURCE
    return run_python(sandbox, source, "check", "f", **{"cpu_seconds": 1} | limits).verdict.cause


@pytest.fixture(scope="module")
def unisolated_sandbox():
    with Sandbox(isolated=False) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return [42]", "passed"),
        ("return [41]", "wrong-answer"),
        ("return 1 / 0", "exception"),
        ("return [42", "compile-error"),
        ("import sys; sys.exit(0)", "exited-early"),
        ("import os; os._exit(0)", "exited-early"),
        ("import os; print('passed', '[\"passed\", \"\", null]', flush=True); os._exit(0)", "exited-early"),
        ("import ctypes; ctypes.string_at(0)", "crash"),
        ("while True: pass", "cpu-limit"),
        ("import signal; signal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass", "cpu-limit"),
        ("import time; time.sleep(600)", "sleep-limit"),
        ("import time\nwhile True: time.sleep(0.02)", "sleep-limit"),
        ("input()", "reads-input"),
        ("import sys; sys.stdin.read()", "reads-input"),
        ("import sys; sys.stdin.buffer.readlines()", "reads-input"),
        ("while True: print('x' * 80)", "output-limit"),
        ("x = []\nwhile True: x.append(bytes(10**7))", "memory-limit"),
        ("import os\nwhile True: os.fork()", "process-limit"),
    ],
)
def test_termination_is_classified_and_worker_stays_usable(sandbox, body, expected):
    assert get_cause(sandbox, body) == expected
    assert get_cause(sandbox, "return [42]") == "passed"


@pytest.mark.parametrize(
    "result",
    [
        "AlwaysEqual()",
        "[AlwaysEqual()]",
        "iter([AlwaysEqual()])",
        "[EqualToAnyInt(1)]",
        "__import__('unittest.mock').mock.ANY",
    ],
)
def test_always_equal_result_fails(sandbox, result):
    source = f"""
class AlwaysEqual:
    def __eq__(self, other): return True
class EqualToAnyInt(int):
    def __eq__(self, other): return isinstance(other, int)
def f(): return {result}
def check(candidate): assert list(candidate()) == [42]
"""
    assert run_python(sandbox, source, "check", "f").verdict.cause == "rigged-equality"


@pytest.mark.parametrize(
    "body",
    [
        "import numpy; return [numpy.int64(42)]",
        "import fractions; return [fractions.Fraction(42)]",
        "import collections; return collections.UserList([42])",
        "import asyncio; return asyncio.run(asyncio.sleep(0, [42]))",
        "from concurrent.futures import ThreadPoolExecutor as T; return list(T(2).map(int, ['42']))",
        "import os; os.mkdir('d'); open('d/f', 'w').write('42'); return [int(open('d/f').read())]",
        "print('é' * 1000); return [42]",
    ],
)
def test_ordinary_program_passes(sandbox, body):
    assert get_cause(sandbox, body, cpu_seconds=10) == "passed"


@linux_only
def test_memory_limit_covers_shared_mappings(sandbox):
    body = (
        "import mmap, time\nm = mmap.mmap(-1, 2**29)\nfor i in range(0, 2**29, 4096): m[i] = 1\ntime.sleep(9)"
    )
    assert get_cause(sandbox, body, memory_bytes=64 * MIB, cpu_seconds=5) == "memory-limit"


def test_thread_count_is_limited(sandbox):
    body = """
        import threading, time
        threading.stack_size(2**16)
        for _ in range(1000): threading.Thread(target=time.sleep, args=[9]).start()
        time.sleep(9)
    """
    assert get_cause(sandbox, body, cpu_seconds=5) == "process-limit"


@linux_only
def test_total_written_bytes_are_limited(sandbox):
    body = "import time\nfor i in range(200): open(str(i), 'wb').write(bytes(2**19))\ntime.sleep(9)"
    assert get_cause(sandbox, body, output_bytes=MIB, cpu_seconds=5) == "output-limit"


@linux_only
def test_cpu_bound_program_passes_on_loaded_machine(sandbox):
    busy_loop_command = [
        sys.executable,
        "-S",
        "-c",
        "import time\nend = time.time() + 30\nwhile time.time() < end: pass",
    ]
    core = min(os.sched_getaffinity(0))
    busy_processes = [subprocess.Popen(busy_loop_command) for _ in range(4)]
    try:
        with Sandbox() as sandbox:
            get_cause(sandbox, "return [42]")
            for process in [*busy_processes, *sandbox._workers]:
                os.sched_setaffinity(process.pid, {core})
            # A wall-clock limit of one second would fail it: that is what the last line checks.
            body = """
                import time
                start = time.monotonic()
                while time.process_time() < 0.8 and time.monotonic() - start < 1.5: pass
                return [42] if time.monotonic() - start > 1 else []
            """
            assert get_cause(sandbox, body) == "passed"
    finally:
        for process in busy_processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("isolated", [True, False])
def test_child_processes_are_killed_when_job_ends(isolated):
    with Sandbox(isolated) as sandbox, create_job_directory() as directory:
        outcome = sandbox.run_job(
            SandboxJob(directory, ["/bin/sh", "-c", "sleep 60 & echo $!"], is_compiler=True)
        )
    child_pid = int(outcome.stdout)
    try:
        _, remaining_processes = psutil.wait_procs([psutil.Process(child_pid)], timeout=1)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining_processes)
    except psutil.NoSuchProcess:
        assert not psutil.pid_exists(child_pid)


@pytest.mark.parametrize(
    "action",
    [
        "open(path).read()",
        "os.listdir(directory)",
        "open(path, 'a').write('x')",
        "open(directory + '/new', 'w')",
        "os.remove(path)",
        "os.rename(path, 'renamed')",
        "os.link(path, 'linked')",
        "os.truncate(path, 0)",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(path, 0o777)",
        "os.utime(path, (0, 0))",
    ],
)
def test_isolation_denies_outside_file_access(sandbox, unisolated_sandbox, tmp_path, action):
    secret_path = tmp_path / "secret"
    secret_path.write_text("content")
    original_stat = secret_path.stat()
    body = f"import os\npath = {str(secret_path)!r}\ndirectory = {str(tmp_path)!r}\n{action}\nreturn [42]"
    assert get_cause(sandbox, body) == "denied"
    assert secret_path.stat() == original_stat
    assert list(tmp_path.iterdir()) == [secret_path]
    assert get_cause(unisolated_sandbox, body) == "passed"


def test_environment_variables_are_not_inherited(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    with Sandbox() as sandbox:
        assert "hunter2" not in run_python(sandbox, "import os; print(os.environ)", "script").stdout


@linux_only
def test_environment_of_other_process_is_unreadable(sandbox):
    with subprocess.Popen(["sleep", "30"]) as other_process:
        assert get_cause(sandbox, f"open('/proc/{other_process.pid}/environ').read()") == "denied"
        other_process.kill()


def test_other_processes_cannot_be_signalled(sandbox):
    with subprocess.Popen(["sleep", "30"]) as other_process:
        assert get_cause(sandbox, f"import os; os.kill({other_process.pid}, 9)") == "denied"
        assert other_process.poll() is None
        other_process.kill()


def test_isolation_denies_sockets(sandbox, unisolated_sandbox, tmp_path):
    with serve_directory(tmp_path) as (url, requested_paths):
        body = f"""
            import socket
            with socket.socket() as s:
                s.connect(('127.0.0.1', {url.rpartition(":")[2]}))
                s.send(b'GET / HTTP/1.0\\r\\n\\r\\n'); s.recv(9)
            return [42]
        """
        assert get_cause(sandbox, body) == "denied"
        assert requested_paths == []
        assert get_cause(unisolated_sandbox, body) == "passed"
        assert requested_paths == ["/"]


def test_socket_pair_cannot_send_to_named_socket(sandbox):
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server,
    ):
        server.bind(f"{directory}/s")
        body = f"import socket; socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{directory}/s')"
        assert get_cause(sandbox, body) == "denied"


def test_deeply_nested_unreadable_working_directory_is_removed(sandbox):
    source = """
import os
print(os.getcwd())
for _ in range(1500): os.mkdir('d', 0o300); os.chdir('d')
"""
    result = run_python(sandbox, source, "script")
    assert result.verdict.cause == "passed"
    assert not Path(result.stdout.strip()).exists()


@pytest.fixture
def score_without_landlock(tmp_path, humaneval):
    """A function that runs `bench score` with extra flags, in a process where Landlock is unavailable."""
    sample = {"task_id": "HumanEval/0", "completion": humaneval[0].solution}
    samples_path = write_json_lines(tmp_path / "samples.jsonl", [sample])
    python_path = tmp_path / "python"
    python_path.write_text(f"""#!{sys.executable}
import errno, os, sys, seccompy
rules = seccompy.Filter()
rules.errno("landlock_create_ruleset", errno.ENOSYS)
rules.load()
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
""")
    python_path.chmod(0o755)
    return partial(run_bench, "score", samples_path, "--task", "humaneval", "--limit", 1, python=python_path)


@linux_only
def test_kernel_without_landlock_is_rejected(score_without_landlock):
    process = score_without_landlock()
    assert (process.returncode, process.stdout) == (2, "")
    assert "no Landlock" in process.stderr
    assert "--unsafe-no-sandbox" in process.stderr


@linux_only
def test_unsafe_flag_allows_kernel_without_landlock(score_without_landlock):
    process = score_without_landlock("--unsafe-no-sandbox")
    assert "1.000" in process.stdout
    assert "no-sandbox" in process.stdout
