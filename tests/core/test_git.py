import pytest
from codeprivacy.core.git import GitError, GitNotInstalledError, run_git


def test_stdin_is_passed_and_stdout_is_returned(tmp_path):
    assert run_git(tmp_path, "stripspace", stdin="text  ") == b"text\n"


def test_failure_reports_first_line_of_stderr(tmp_path):
    with pytest.raises(GitError, match=r"\Afatal: not a git repository[^\n]*\Z"):
        run_git(tmp_path, "log")


def test_repository_cannot_enable_fsmonitor(tmp_path):
    run_git(tmp_path, "init")
    run_git(tmp_path, "config", "core.fsmonitor", "program")
    assert run_git(tmp_path, "config", "core.fsmonitor") == b"false\n"


def test_missing_git_raises_specific_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitNotInstalledError):
        run_git(tmp_path, "log")
