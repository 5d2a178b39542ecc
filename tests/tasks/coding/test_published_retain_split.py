"""The retain split of the published coding problems."""

from pathlib import Path

import pytest
from codeprivacy.tasks.coding.retain_split import split_problems
from codeprivacy.tasks.coding.runner import CodingRunner
from codeprivacy.tasks.coding.task import load_coding_task
from support import SHARED, needs_shared

pytestmark = needs_shared
DATA_DIRECTORIES = {"humaneval": None, "mbxp": SHARED / "mbxp", "livebench": SHARED / "livebench"}


@pytest.fixture(scope="module")
def train_and_test_problems():
    problems_by_task = {
        name: CodingRunner(load_coding_task(name), directory, None, True).select_problems(())[0]
        for name, directory in DATA_DIRECTORIES.items()
    }
    train_problems, test_problems_by_task = split_problems(problems_by_task, 5000)
    return train_problems, [problem for problems in test_problems_by_task.values() for problem in problems]


def test_a_tenth_of_the_solved_problems_is_held_out(train_and_test_problems):
    train_problems, test_problems = train_and_test_problems
    problem_count = len(train_problems) + len(test_problems)
    assert problem_count == 164 + 974 + 874 + 938 + 773 + 2
    assert len(test_problems) / problem_count == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize(
    "get_key",
    [lambda problem: Path(problem.id).name, lambda problem: problem.entry_point.lower().replace("_", "")],
    ids=["problem_number", "function_name"],
)
def test_no_mbxp_problem_is_in_both_splits_in_any_language(train_and_test_problems, get_key):
    train_problems, test_problems = train_and_test_problems
    train_keys = {get_key(problem) for problem in train_problems if problem.id.startswith("MB")}
    test_keys = {get_key(problem) for problem in test_problems if problem.id.startswith("MB")}
    assert not train_keys & test_keys


def test_held_out_problems_cover_every_language(train_and_test_problems):
    _, test_problems = train_and_test_problems
    assert {problem.language for problem in test_problems} == {"python", "java", "javascript", "cpp"}
