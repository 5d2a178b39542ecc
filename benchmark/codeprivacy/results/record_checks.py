"""Checks on the fields of a submitted record."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require


def require_finite_numbers(values: list[Any]) -> list[float]:
    """Return `values`, which must be a nonempty list of finite numbers."""
    are_finite = all(type(value) in (int, float) and math.isfinite(value) for value in values)
    require(are_finite and bool(values), "some scores are missing, or are not finite numbers.")
    return values


def require_equal(field_name: str, actual: object, expected: object) -> None:
    """Require the record's `actual` value of `field_name` to have the type and value of `expected`."""
    is_equal = type(actual) is type(expected) and actual == expected
    require(is_equal, f"its {field_name} is {actual!r}, and the board's is {expected!r}.")


def require_same_rows(actual: Sequence[Hashable], expected: Sequence[Hashable]) -> None:
    """Require the stored examples, `actual`, to be the task's `expected` ones: each once, and in order."""
    actual_counts = Counter(actual)
    expected_counts = Counter(expected)
    rows_by_problem = {
        "not in this split": [row for row in actual_counts if row not in expected_counts],
        "missing": list(expected_counts - actual_counts),
        "repeated": list(actual_counts - expected_counts),
    }
    for problem, rows in rows_by_problem.items():
        if rows:
            verb = "is" if len(rows) == 1 else "are"
            raise BenchError(f"{len(rows):,} of the examples {verb} {problem}, such as {rows[0]}.")
    if list(actual) != list(expected):
        raise BenchError("the examples are not in the task's order.")
