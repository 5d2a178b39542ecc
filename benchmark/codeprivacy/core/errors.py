"""The exceptions that are reported to the user without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

# The exceptions that reading or using JSON with an unexpected schema can raise.
MALFORMED_DATA_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class BenchError(Exception):
    """Invalid input or a failed download. The message names the cause and the fix."""


class MethodError(BenchError):
    """One method failed. Other methods can still run."""


class UnknownSetting(BenchError):
    """No method of a run has the setting `key`."""

    key = ""


class MethodsFailed(BenchError):
    """A run finished, but some of its methods failed.

    Args:
        failures: The error message of each failed method.
        results: The results of the other methods.
    """

    def __init__(self, failures: list[str], results: list[Any]) -> None:
        super().__init__("\n".join(failures))
        self.results = results


def get_first_line(error: Exception | str) -> str:
    """Return the first line of the message of `error`, where libraries state the cause."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else ""


def build_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> BenchError:
    """Return the error for an unknown `name` of a `category`, suggesting the closest of `valid_names`."""
    choices = sorted(valid_names)
    close_matches = get_close_matches(name.lower().replace("_", "-"), choices, n=1)
    hint = f' Did you mean "{close_matches[0]}"?' if close_matches else ""
    return BenchError(f'unknown {category} "{name}".{hint}\nChoices: {", ".join(choices) or "none"}.')
