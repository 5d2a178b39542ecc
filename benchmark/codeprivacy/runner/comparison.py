"""Compares and ranks results that belong on the same board."""

from collections.abc import Sequence

from codeprivacy.core.errors import BenchError, build_unknown_name_error
from codeprivacy.results.ranking import Comparison, run_paired_test
from codeprivacy.results.records import Result
from codeprivacy.runner.registry import get_task_type

BOARD_FIELDS = ("task", "task_version", "track", "split", "split_id", "n")


def compare(first: Result, second: Result, metric: str | None = None) -> Comparison:
    """Return `first` minus `second`, with the p-value of a two-sided paired bootstrap test.

    Args:
        first: A result.
        second: A result on the same task, split and examples.
        metric: The metric to compare. By default, the one that the task is ranked by.
    """
    _require_same_board([first, second])
    task_type = get_task_type(first)
    first_resamples, _ = task_type.compute_metrics(first)
    second_resamples, _ = task_type.compute_metrics(second)
    metric = metric or task_type.get_ranking_metric(first).key
    if metric not in first_resamples:
        raise build_unknown_name_error("metric", metric, first_resamples)
    return run_paired_test(first_resamples[metric], second_resamples[metric])


def ranks(results: Sequence[Result]) -> list[int | None]:
    """Return the rank of each of `results`: one plus the number that are better, with Holm's correction.

    A flagged result has no rank. A result is ranked only against those that need no more access than it does.
    """
    if not results:
        return []
    _require_same_board(results)
    return get_task_type(results[0]).rank_results(results)


def get_board_key(result: Result) -> dict[str, object]:
    """Return the fields that another result must share with `result` to be compared with it."""
    field_names = list(BOARD_FIELDS)
    if not get_task_type(result).evaluates_models:
        field_names.append("model_revision")
    return {name: getattr(result, name) for name in field_names}


def _require_same_board(results: Sequence[Result]) -> None:
    for field_name in get_board_key(results[0]):
        values = {getattr(result, field_name) for result in results}
        if len(values) > 1:
            raise BenchError(
                f"these results differ in {field_name} {sorted(values)}, so they can't be compared."
            )
