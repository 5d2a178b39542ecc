"""A user's method.py is executed once for each directory and content hash."""

import shutil

import pytest
from codeprivacy.core.errors import MethodError
from codeprivacy.tasks.membership.method import Attack
from codeprivacy.tasks.method_loader import find_method

METHOD_SOURCE = """
from codeprivacy import attack

with open("imports.log", "a") as log:
    print("imported", file=log)

@attack("logged")
def method(model, context, queries):
    from .scores import SCORES
    return SCORES
"""


@pytest.fixture
def method_directory(tmp_path):
    directory = tmp_path / "method"
    directory.mkdir()
    # The path makes the content hash, and with it the module name, unique to each test.
    (directory / "method.py").write_text(f"# {tmp_path}{METHOD_SOURCE}")
    (directory / "scores.py").write_text("SCORES = [1]")
    return directory


def count_imports(tmp_path):
    return len((tmp_path / "imports.log").read_text().splitlines())


def test_unchanged_method_is_executed_once(method_directory, tmp_path):
    find_method(method_directory, Attack)
    find_method(method_directory, Attack)
    assert count_imports(tmp_path) == 1


def test_edited_sibling_module_is_reloaded(method_directory):
    assert find_method(method_directory, Attack)(None, None, []) == [1]
    (method_directory / "scores.py").write_text("SCORES = [1, 2]")
    assert find_method(method_directory, Attack)(None, None, []) == [1, 2]


def test_deleted_copy_does_not_break_relative_imports(method_directory, tmp_path):
    find_method(method_directory, Attack)
    copy_directory = shutil.copytree(method_directory, tmp_path / "copy")
    find_method(copy_directory, Attack)
    shutil.rmtree(copy_directory)
    assert find_method(method_directory, Attack)(None, None, []) == [1]


def test_failed_import_is_retried(method_directory, tmp_path):
    (tmp_path / "imports.log").mkdir()
    with pytest.raises(MethodError):
        find_method(method_directory, Attack)
    (tmp_path / "imports.log").rmdir()
    assert find_method(method_directory, Attack).name == "logged"
