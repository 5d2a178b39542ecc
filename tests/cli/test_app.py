"""The `bench` command: startup, errors, the catalogue and installation."""

import json
import re
import subprocess
import sys

import pytest
from codeprivacy import catalogue
from support import ROOT, run_bench

INSTALLED_PROGRAM = """
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.targets import Target
import codeprivacy
target = Target.read(load_task("cmi-graybox").target_directory)
target.verify()
assert codeprivacy.leaderboard("pages").boards["unlearn-pii-v1"] >= 5
print(target.folder, codeprivacy.Snippet)
"""


@pytest.fixture(scope="module")
def json_catalogue():
    return json.loads(run_bench("list", "--json").stdout)


def list_names(entries_by_category):
    return [entry["name"] for entries in entries_by_category.values() for entry in entries]


def test_help_imports_no_heavy_library():
    import_log = run_bench("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in import_log
    assert not re.search(r"\| +(torch|numpy|transformers)$", import_log, re.MULTILINE)


def test_invalid_input_exits_2_with_its_cause_and_no_traceback():
    process = run_bench("run", "--task", "cmi-greybox", "--json")
    assert process.returncode == 2
    assert process.stdout == ""
    assert process.stderr.startswith('error: unknown task "cmi-greybox". Did you mean "cmi-graybox"?')


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --task cmi-graybox --method pair_stack", 'Did you mean "pair-stack"'),
        ("run --task cmi-graybox --set epoch=3", 'Did you mean "epochs"'),
        ("run --task unlearn-pii --method npo --set keepbest=true", 'Did you mean "keep_best"'),
        ("run --task cmi-graybox --split tset", 'Did you mean "test"'),
        ("run --task cmi-graybox --precision float64", 'unknown precision "float64"'),
        ("run --task unlearn-pii --model .", "is not a prepared target"),
        ("run --task humaneval --model ./absent", "is not a directory"),
        ("audit absent --model gpt2", "absent doesn't exist"),
        ("audit . --model gpt2 --key absent", "the key absent is not a file"),
        ("unlearn --model gpt2 --secrets s.csv --out clean --engine vlm", 'Did you mean "vllm"'),
    ],
)
def test_a_mistake_is_reported_before_torch_is_imported(command, message):
    process = run_bench(*command.split(), PYTHONPROFILEIMPORTTIME="1")
    assert process.returncode == 2
    assert message in process.stderr
    assert not re.search(r"\| +torch$", process.stderr, re.MULTILINE)


def test_list_includes_every_shipped_task(json_catalogue):
    assert len(json_catalogue["tasks"]) == len(list((ROOT / "tasks").glob("*/task.toml")))


def test_list_prints_every_name_of_its_json_output(json_catalogue):
    text = run_bench("list").stdout
    assert [name for name in list_names(json_catalogue) if name not in text] == []


def test_each_standard_method_supports_its_task(json_catalogue):
    tasks_by_method = {method["name"]: method["tasks"] for method in json_catalogue["methods"]}
    for task in json_catalogue["tasks"]:
        for method_name in task["methods"]:
            assert task["name"] in tasks_by_method[method_name]


def test_docs_name_every_task_and_method():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in list_names(catalogue()) if f"`{name}`" not in docs] == []


def test_installed_wheel_runs_outside_the_checkout(tmp_path):
    install_directory = tmp_path / "site"
    pip_arguments = ["install", "--quiet", "--no-deps", "--target", install_directory, ROOT]
    subprocess.run([sys.executable, "-m", "pip", *pip_arguments], check=True)
    process = subprocess.run(
        [sys.executable, "-c", INSTALLED_PROGRAM],
        cwd=install_directory,
        capture_output=True,
        text=True,
        check=True,
    )
    assert process.stdout.startswith(str(install_directory.resolve()))
