"""Finds the `task.toml` of a task."""

from pathlib import Path

from codeprivacy.core.errors import build_unknown_name_error
from codeprivacy.core.paths import TASKS_DIRECTORY

TASK_FILE_NAME = "task.toml"


def list_task_names() -> list[str]:
    """Return the names of the built-in tasks."""
    return sorted(path.parent.name for path in TASKS_DIRECTORY.glob(f"*/{TASK_FILE_NAME}"))


def find_task_file(name: str | Path) -> Path:
    """Return the `task.toml` of `name`: a built-in task, a directory, or a directory in ./tasks."""
    directory = TASKS_DIRECTORY / name if str(name) in list_task_names() else Path(name)
    for candidate in (directory, "tasks" / directory):
        if (candidate / TASK_FILE_NAME).is_file():
            return candidate / TASK_FILE_NAME
    raise build_unknown_name_error("task", str(name), list_task_names())
