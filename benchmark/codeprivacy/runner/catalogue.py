"""`bench list`: describes the built-in tasks, methods and sweep presets."""

from collections.abc import Sequence
from typing import Any

from codeprivacy.runner.registry import TASK_TYPES, load_task
from codeprivacy.tasks.base import Task
from codeprivacy.tasks.method import Method
from codeprivacy.tasks.papers import Preset, load_presets
from codeprivacy.tasks.settings import describe_settings
from codeprivacy.tasks.task_files import list_task_names


def catalogue() -> dict[str, list[dict[str, Any]]]:
    """Return the built-in `tasks`, `methods` and `presets`, with the default of each setting."""
    tasks = [load_task(name) for name in list_task_names()]
    return {
        "tasks": [_describe_task(task) for task in tasks],
        "methods": [_describe_method(method, tasks) for method in _list_builtin_methods()],
        "presets": [_describe_preset(name, preset) for name, preset in load_presets().items()],
    }


def _list_builtin_methods() -> list[Method]:
    # Several task types may share one type of method.
    methods: dict[tuple[type[Method], str], Method] = {}
    for task_type in TASK_TYPES.values():
        for name, method in sorted(task_type.list_builtin_methods().items()):
            methods.setdefault((type(method), name), method)
    return list(methods.values())


def _describe_task(task: Task) -> dict[str, Any]:
    return {"name": task.name, "version": task.version, "summary": task.summary, **task.describe()}


def _describe_method(method: Method, tasks: Sequence[Task]) -> dict[str, Any]:
    return {
        "name": method.name,
        "summary": method.summary,
        **method.describe(),
        "tasks": [task.name for task in tasks if task.supports_method(method)],
        **describe_settings(method.settings),
    }


def _describe_preset(name: str, preset: Preset) -> dict[str, Any]:
    return {
        "name": name,
        "summary": preset.summary,
        "tasks": preset.tasks,
        "settings": preset.vary,
        "choices": {},
    }
