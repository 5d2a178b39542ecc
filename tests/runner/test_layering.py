"""Generic code uses a task through the Task interface alone."""

import ast

from codeprivacy.core.paths import PACKAGE_DIRECTORY

# The tools and the evaluate modules are each built on one task type.
ALLOWED_IMPORTERS = ("tasks/", "runner/registry.py", "tools/", "hf_evaluate/")


def list_imported_names(path):
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.extend(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def test_only_registry_imports_task_packages():
    task_packages = tuple(
        f"codeprivacy.tasks.{path.parent.name}." for path in PACKAGE_DIRECTORY.glob("tasks/*/task.py")
    )
    assert task_packages
    violations = []
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY).as_posix()
        if relative_path.startswith(ALLOWED_IMPORTERS):
            continue
        for name in list_imported_names(path):
            if f"{name}.".startswith(task_packages):
                violations.append(f"{relative_path} imports {name}")
    assert violations == []
