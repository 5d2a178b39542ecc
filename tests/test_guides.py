"""Runs each page's commands in order, with small tasks and models substituted for the real ones.

The `project` fixture follows CONTRIBUTING.md.
"""

import json
import os
import re
import shutil
import subprocess
import webbrowser
from pathlib import Path

import pytest
from codeprivacy import submit
from codeprivacy.cli.app import app
from fixtures.small_coder import list_memorized_secrets, write_secrets_csv
from human_eval.data import read_problems
from support import ROOT, SMOL, read_documented_commands, write_json_lines

# These need a download, a server or vLLM. Each has separate tests, as docs/papers.md has.
TESTED_ELSEWHERE = re.compile(r"--preset|--url|--engine vllm|mbxp")
QUICK_PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("attacks", "audit", "generative", "sweeps")),
]
SLOW_PAGES = [
    f"docs/{name}.md"
    for name in ("coding", "mark", "people", "removal", "submissions", "target", "unlearners", "unlearning")
]


def commit_directory(source_directory, year):
    """Copy `source_directory` into the repository `my-repo`, in a commit of `year`."""
    shutil.copytree(source_directory, f"my-repo/src/{source_directory.name}")
    commit_date = f"{year}-01-01T12:00"
    environment = os.environ | {"GIT_AUTHOR_DATE": commit_date, "GIT_COMMITTER_DATE": commit_date}
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", source_directory.name]):
        subprocess.run(["git", *arguments], cwd="my-repo", env=environment, check=True, capture_output=True)


def write_secret_inputs():
    write_secrets_csv(Path("secrets.csv"))
    findings = []
    for index, (secret, code) in enumerate(list_memorized_secrets()):
        Path(f"my-repo/{index}.py").write_text(code)
        findings.append({"Secret": secret, "File": f"{index}.py"})
    Path("gitleaks.json").write_text(json.dumps(findings))


@pytest.fixture
def substitutions(small, small_coder, small_generator):
    """The replacement of each documented argument. Also writes the files that the pages assume."""
    task_roots = {"graybox": small, "whitebox": small, "generative": small_generator, "forget": small_coder}
    for name, root in task_roots.items():
        Path("tasks", name).mkdir(parents=True)
        task_text = (root / name / "task.toml").read_text()
        Path("tasks", name, "task.toml").write_text(task_text.replace('"../', f'"{root}/'))

    commit_directory(small_generator / "seen", 2023)
    commit_directory(small_generator / "unseen", 2025)
    shutil.copytree(small_generator / "other", "my-private-repo")
    write_secret_inputs()
    samples = [
        {"task_id": task_id, "completion": problem["canonical_solution"]}
        for task_id, problem in read_problems().items()
    ]
    write_json_lines(Path("samples.jsonl"), samples)

    Path("my-attack").mkdir()
    method_source = re.search(r"```python\n(.*?)```", (ROOT / "docs/attacks.md").read_text(), re.DOTALL)[1]
    Path("my-attack/method.py").write_text(method_source)
    coder_directory = small_coder / "coder" / "target"
    return {f"cmi-{access}": access for access in ("graybox", "whitebox", "generative")} | {
        "unlearn-pii": "forget",
        "ID": coder_directory,
        "path/to/model": coder_directory,
        SMOL: small_generator / "target" / "target",
        "./encoder": small / "target",
        "FacebookAI/roberta-base": shutil.copytree(small / "target" / "target", "another-encoder"),
        "layers=4,1+4,2+4": "layers=2,1+2",
        "targets/reference-encoder-seed-7": "targets/target-seed-7",
        "targets/reference-coder-seed-7": "targets/coder-seed-7",
        "~/keys/my-repo.key": "my-repo.key",
        "../private-encoder": "private-encoder",
    }


@pytest.mark.parametrize(
    "page", [*QUICK_PAGES, *(pytest.param(page, marks=pytest.mark.slow) for page in SLOW_PAGES)]
)
def test_a_pages_commands_run(page, substitutions, request, monkeypatch):
    monkeypatch.setattr(webbrowser, "open", lambda _: True)
    if page == "docs/people.md":
        substitutions["ID"] = shutil.copytree(request.getfixturevalue("small_base"), "another-base")
    if page == "docs/submissions.md":
        submission_directory = Path("submissions/mine")
        submission_directory.mkdir(parents=True)
        config_text = 'name = "Mine"\ntasks = ["graybox"]\nbuiltin = "doc-distance"'
        (submission_directory / "submission.toml").write_text(config_text)
        substitutions["submissions/NAME"] = submission_directory
        submit(submission_directory)
    commands = [
        command
        for command in read_documented_commands(ROOT / page)
        if not TESTED_ELSEWHERE.search(" ".join(command))
    ]
    assert commands
    for command in commands:
        arguments = [str(substitutions.get(argument, argument)) for argument in command]
        if command[0] == "unlearn" or "humaneval" in command:
            arguments += ["--limit", "1"]
        expected_status = 1 if "--check-only" in command else 0  # the check finds a leak
        assert (app(arguments, standalone_mode=False) or 0) == expected_status, command


def test_every_page_with_commands_is_covered():
    pages = {str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*.md") if read_documented_commands(path)}
    assert pages - {*QUICK_PAGES, *SLOW_PAGES} == {"docs/papers.md"}
