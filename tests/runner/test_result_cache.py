"""A repeated run is read from the cache, unless one of its inputs has changed."""

import json
import re
import shutil
from pathlib import Path

import pytest
from codeprivacy import BenchError, MethodsFailed, attack, run
from codeprivacy.sandbox.jobs import ProgramVerdict
from codeprivacy.tasks.coding.grader import Grader
from codeprivacy.tasks.membership.task import MembershipTask
from support import run_bench

METHOD_SOURCE = """
from pathlib import Path
from codeprivacy import attack

@attack("length")
def score_length(model, context, queries, *, sign: float = 1):
    assert not Path("fail").exists()
    return [sign * len(query.code) for query in queries]
"""


class RunStarted(Exception):
    pass


@pytest.fixture
def task_directory(small, tmp_path):
    """A copy of the small task, its target and its corpus, beside the directory `method`."""
    shutil.copytree(small, tmp_path / "project")
    Path("method").mkdir()
    Path("method/method.py").write_text(METHOD_SOURCE)
    return tmp_path / "project" / "graybox"


@pytest.fixture
def forbid_runs(monkeypatch):
    def raise_started(*_):
        raise RunStarted

    return lambda: monkeypatch.setattr(MembershipTask, "iter_results", raise_started)


def append_text(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def test_repeated_command_gives_the_same_results_without_torch(task_directory, monkeypatch, tmp_path):
    # As when a library has added its vendored packages to this process's path.
    (tmp_path / "vendor" / "vendored-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "vendor")
    results = run(task_directory, ["method", "blind"])
    process = run_bench(
        "run",
        "--task",
        task_directory,
        "--method",
        "method",
        "--method",
        "blind",
        PYTHONPROFILEIMPORTTIME="1",
    )
    assert str(results[0].metrics["auc"]) in process.stdout
    assert not re.search(r"\| +torch$", process.stderr, re.MULTILINE)
    first_record, second_record = (json.loads(path.read_bytes()) for path in Path("runs").iterdir())
    assert first_record == second_record


@pytest.mark.parametrize(
    "options",
    [{"seed": 1}, {"limit": 20}, {"split": "test"}, {"settings": {"sign": -1}}, {"precision": "bfloat16"}],
)
def test_another_option_starts_a_run(task_directory, forbid_runs, options):
    results = run(task_directory, ["method"])
    forbid_runs()
    assert run(task_directory, ["method"]) == results
    with pytest.raises(RunStarted):
        run(task_directory, ["method"], **options)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("method/method.py", "# edited"),
        ("method/weights.txt", "1"),
        ("method/submission.toml", 'name = "Length"\ntasks = ["graybox"]\nsettings = {sign = -1}'),
        ("project/recipe.toml", "# edited"),
        ("project/corpus/pools.json", "\n"),
        ("project/target/card.json", "\n"),
    ],
)
def test_an_edited_input_starts_a_run(task_directory, forbid_runs, path, text):
    run(task_directory, ["method"])
    forbid_runs()
    append_text(path, text)
    with pytest.raises(RunStarted):
        run(task_directory, ["method"])


def test_an_edited_default_method_starts_a_run(task_directory, forbid_runs):
    task_path = task_directory / "task.toml"
    task_path.write_text(task_path.read_text().replace('["blind", "doc-distance"]', '["method"]'))
    assert [result.method for result in run(task_directory)] == ["length"]
    forbid_runs()
    append_text("method/method.py", "# edited")
    with pytest.raises(RunStarted):
        run(task_directory)


def test_changed_weights_are_refused_despite_stored_results(task_directory):
    run(task_directory, ["method"])
    append_text("project/target/target/model.safetensors", " ")
    with pytest.raises(BenchError, match="has changed since it was prepared"):
        run(task_directory, ["method"])


def test_a_run_with_a_failure_is_not_stored(task_directory):
    Path("fail").touch()
    with pytest.raises(MethodsFailed):
        run(task_directory, ["blind", "method"], seed=77)
    Path("fail").unlink()
    assert len(run(task_directory, ["blind", "method"], seed=77)) == 2


def test_a_function_is_run_every_time(task_directory, forbid_runs):
    constant = attack("constant")(lambda model, context, queries: [0.0] * len(queries))
    run(task_directory, [constant])
    forbid_runs()
    with pytest.raises(RunStarted):
        run(task_directory, [constant])


def test_repeated_coding_run_gives_the_same_record_without_torch(tiny):
    model = str(tiny())
    options = ["--task", "humaneval", "--model", model, "--limit", 2, "--set", "max_new_tokens=3"]
    run("humaneval", model=model, limit=2, settings={"max_new_tokens": "3"})
    process = run_bench("run", *options, PYTHONPROFILEIMPORTTIME="1")
    assert not re.search(r"\| +torch$", process.stderr, re.MULTILINE)
    first_record, second_record = (json.loads(path.read_bytes()) for path in Path("runs").iterdir())
    assert first_record == second_record


def test_changed_weights_start_a_coding_run(tiny):
    def get_revision(model_type):
        shutil.copytree(tiny(model_type), "model", dirs_exist_ok=True)
        [result] = run("humaneval", model="model", limit=1, settings={"max_new_tokens": 2})
        return result.model_revision

    assert get_revision("llama") != get_revision("gpt2")


def test_a_coding_run_with_a_wall_clock_timeout_is_not_stored(tiny, empty_cache, monkeypatch):
    model = tiny()

    def get_verdicts():
        [result] = run("humaneval", model=model, limit=1, settings={"max_new_tokens": 2})
        return result.examples["verdict"]

    with monkeypatch.context() as patch:
        patch.setattr(Grader, "_run_tests", lambda *_: ProgramVerdict("wall-limit"))
        assert get_verdicts() == ["wall-limit"]
    assert get_verdicts() != ["wall-limit"]
