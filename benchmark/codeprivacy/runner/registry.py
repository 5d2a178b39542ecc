"""The registry of task types. No other module outside `tasks` names one."""

from pathlib import Path

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import read_toml
from codeprivacy.results.records import Result
from codeprivacy.tasks.base import Task
from codeprivacy.tasks.coding.task import CodingTask
from codeprivacy.tasks.membership.task import CustomMembershipTask, MembershipTask
from codeprivacy.tasks.task_files import find_task_file
from codeprivacy.tasks.unlearning.task import UnlearningTask

# Keyed by the `kind` of a task.toml. Boards and reports follow this order.
TASK_TYPES: dict[str, type[Task]] = {
    "membership": MembershipTask,
    "own-membership": CustomMembershipTask,
    "unlearning": UnlearningTask,
    "coding": CodingTask,
}


def load_task(name: str | Path) -> Task:
    """Read and validate the task `name`: a built-in task, a directory, or a directory in ./tasks."""
    path = find_task_file(name)
    return read_toml(TASK_TYPES, path, name=path.parent.resolve().name)


def get_task_type(result: Result) -> type[Task]:
    """Return the first registered task type that matches `result`."""
    for task_type in TASK_TYPES.values():
        if task_type.matches_result(result):
            return task_type
    raise BenchError(
        f"the result of {result.task} has the columns {sorted(result.examples)}, which match no task type. "
        "It may need a newer codeprivacy."
    )
