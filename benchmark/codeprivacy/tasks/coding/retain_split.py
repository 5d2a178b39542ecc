"""Splits the problems that have a solution into a training and a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.tasks.coding.problems import Problem

PROBLEMS_PER_TEST_PROBLEM = 10


@dataclass(frozen=True)
class _TaskProblem:
    task_name: str
    problem: Problem


def split_problems(
    problems_by_task: Mapping[str, Sequence[Problem]], max_count: int
) -> tuple[list[Problem], dict[str, list[Problem]]]:
    """Split at most `max_count` solved problems of `problems_by_task` nine to one.

    A problem's translations stay in one split, as do problems whose functions have the same name.

    Returns:
        The training problems in a fixed pseudorandom order, and the test problems by task.
    """
    solved = [
        _TaskProblem(task_name, problem)
        for task_name, problems in problems_by_task.items()
        for problem in problems
        if problem.solution.strip()
    ]
    groups = _group_related_problems(solved, max_count)
    train_problems: list[Problem] = []
    test_problems_by_task: dict[str, list[Problem]] = {}
    test_count = 0
    for group in sorted(groups, key=lambda group: compute_short_hash("group", group[0].problem.id)):
        if PROBLEMS_PER_TEST_PROBLEM * test_count <= test_count + len(train_problems):
            test_count += len(group)
            for entry in group:
                test_problems_by_task.setdefault(entry.task_name, []).append(entry.problem)
        else:
            train_problems += [entry.problem for entry in group]
    return sorted(train_problems, key=lambda problem: compute_short_hash(problem.id)), test_problems_by_task


def _group_related_problems(entries: Sequence[_TaskProblem], max_count: int) -> list[list[_TaskProblem]]:
    """Sample `max_count` of `entries`, and group them by union-find over units and function names."""
    parents: dict[object, object] = {}

    def find_root(key: object) -> object:
        while parents.setdefault(key, key) != key:
            key = parents[key]
        return key

    for entry in entries:
        if function_name := entry.problem.entry_point.replace("_", "").lower():
            parents[find_root((entry.task_name, entry.problem.unit))] = find_root(function_name)
    groups: dict[object, list[_TaskProblem]] = {}
    for entry in sorted(entries, key=lambda entry: compute_short_hash(entry.problem.id))[:max_count]:
        groups.setdefault(find_root((entry.task_name, entry.problem.unit)), []).append(entry)
    return list(groups.values())
