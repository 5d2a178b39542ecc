"""The stream of results and method failures that a run yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from codeprivacy.core.errors import MethodError
from codeprivacy.results.records import Result
from codeprivacy.tasks.method import Method

type Outcomes = Iterator[Result | MethodError]


def iter_method_results[M: Method](
    run_method: Callable[[M, dict[str, Any], int], Result],
    methods: Iterable[tuple[M, dict[str, Any]]],
    seeds: Sequence[int],
) -> Outcomes:
    """Yield a result for each method and seed. A method that fails yields its error, and the rest still run.

    Args:
        run_method: Called with a method, its settings and a seed.
        methods: Each method with its resolved settings.
        seeds: The seeds to run each method with.
    """
    for method, settings in methods:
        try:
            for seed in seeds:
                yield run_method(method, settings, seed)
        except MethodError as error:
            yield MethodError(f"{method.name}: {error}")
