"""`bench new` and `bench submit`, and the steps in CONTRIBUTING.md."""

import json
import shutil

import pytest
from codeprivacy import BenchError, MethodsFailed, new, read_record, run, submit

MULTI_FILE_METHOD = """
import pathlib
from codeprivacy import attack
from .lib.sizes import get_size

@attack("size")
def method(model, context, queries, *, sign: int = 1):
    assert not (pathlib.Path(__file__).parent / "results").exists()
    return [sign * get_size(query) for query in queries]
"""
WINDOWS_CONFIG = (
    'name = "Größe"\r\ntasks = ["graybox"]\r\ndependencies = ["NumPy>=1"]\r\n[settings]\r\nsign = -1'
)
FAILING_SOURCES = ["import no_such_module", "def broken(:", "raise SystemExit(0)"]


@pytest.fixture(scope="module")
def multi_file_result(project, tmp_path_factory):
    """The result of a method that imports a sibling module, and asserts that it can't see results/."""
    root = tmp_path_factory.mktemp("multi-file")
    shutil.copytree(project / "tasks", root / "tasks")
    directory = shutil.copytree(project / "submissions" / "my-attack", root / "submissions" / "my-attack")
    (directory / "lib").mkdir()
    (directory / "lib" / "sizes.py").write_text("def get_size(query): return len(query.code)")
    (directory / "method.py").write_text(MULTI_FILE_METHOD)
    (directory / "submission.toml").write_text(WINDOWS_CONFIG, encoding="utf-8-sig")
    [result] = submit(directory)
    return result


@pytest.mark.parametrize(("board", "name"), [("graybox", "my-attack"), ("forget", "my-loss")])
def test_guide_puts_submission_on_board(project, board, name):
    rows = json.loads((project / "site" / board / f"{board}.json").read_text())
    assert [(row["entry"], row["status"], row["rank"]) for row in rows] == [(name, "self-reported", None)]


@pytest.mark.parametrize("name", ["my-attack", "my-loss"])
def test_method_template_is_under_20_lines(project, name):
    assert len((project / "submissions" / name / "method.py").read_text().splitlines()) < 20


def test_guide_trial_runs_use_dev_split(project):
    assert {read_record(path)[0].split for path in (project / "runs").iterdir()} == {"dev"}


def test_declared_settings_reach_method(multi_file_result):
    assert multi_file_result.settings == {"sign": -1}
    assert max(multi_file_result.examples["score"]) < 0


def test_dependency_version_is_recorded(multi_file_result):
    assert "NumPy" in multi_file_result.environment


def test_unmet_dependency_shows_pip_command(submissions_directory):
    config_text = WINDOWS_CONFIG.replace(">=1", "<1")
    (submissions_directory / "my-attack" / "submission.toml").write_text(config_text, encoding="utf-8")
    with pytest.raises(BenchError, match="Run: pip install 'NumPy<1'"):
        submit(submissions_directory / "my-attack")


@pytest.mark.parametrize("source", FAILING_SOURCES)
def test_import_error_shows_traceback_and_other_methods_run(submissions_directory, source):
    (submissions_directory / "my-attack" / "method.py").write_text(source)
    with pytest.raises(MethodsFailed, match=r'my-attack/method\.py", line 1') as error_info:
        run("graybox", [submissions_directory / "my-attack", "blind"])
    assert [result.method for result in error_info.value.results] == ["blind"]


@pytest.mark.parametrize("source", FAILING_SOURCES)
def test_failed_submit_keeps_previous_record(submissions_directory, source):
    method_path = submissions_directory / "my-attack" / "method.py"
    method_path.write_text(source)
    record_path = submissions_directory / "my-attack" / "results" / "graybox.json.gz"
    expected_bytes = record_path.read_bytes()
    with pytest.raises(MethodsFailed, match=f'{method_path}", line 1'):
        submit(submissions_directory / "my-attack")
    assert record_path.read_bytes() == expected_bytes


@pytest.mark.parametrize(
    ("name", "task", "model", "expected_message"),
    [
        ("my-attack", "graybox", None, "never overwritten"),
        ("../up", "graybox", None, "can't be a name"),
        ("pair-stack", "graybox", None, "on the leaderboard already"),
        ("x", "cmi-greybox", None, 'Did you mean "cmi-graybox"'),
        ("x", "humaneval", None, "Add --model ID"),
        ("x", "graybox", "gpt2", "takes no --model"),
    ],
)
@pytest.mark.usefixtures("submissions_directory")
def test_new_refuses_invalid_arguments(name, task, model, expected_message):
    with pytest.raises(BenchError, match=expected_message):
        new(name, task, model=model)
