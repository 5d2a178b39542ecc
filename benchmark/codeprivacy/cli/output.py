"""Keeps standard output for a command's results. Everything else goes to standard error."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import groupby
from typing import TYPE_CHECKING

from codeprivacy.core.errors import MethodsFailed

if TYPE_CHECKING:
    from codeprivacy.results.records import Result

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def print_task_summaries(results: "Sequence[Result]") -> None:
    """Print the tables of each task in `results`."""
    from codeprivacy.cli.printing import print_blocks
    from codeprivacy.runner.registry import get_task_type

    for _, group in groupby(results, lambda result: result.task):
        task_results = list(group)
        print_blocks(get_task_type(task_results[0]).build_tables(task_results))


def run_and_print(
    compute_results: "Callable[[], Sequence[Result]]",
    as_json: bool,
    print_results: "Callable[[Sequence[Result]], None]" = print_task_summaries,
) -> None:
    """Call `compute_results`, and print its results as JSON if `as_json`, or else with `print_results`.

    Raises:
        MethodsFailed: If some methods failed, after printing the results of the others.
    """
    failure = None
    try:
        with redirect_output_to_stderr():
            results = compute_results()
    except MethodsFailed as error:
        results = error.results
        failure = error
    if as_json:
        print_json([result.summary() for result in results])
    else:
        print_results(results)
    if failure:
        raise failure


@contextmanager
def redirect_output_to_stderr() -> Iterator[None]:
    """Redirect standard output, including that of native code and child processes, to standard error."""
    original_descriptor = os.dup(STDOUT_DESCRIPTOR)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original_descriptor, STDOUT_DESCRIPTOR)
        os.close(original_descriptor)


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=2))
