"""The base class of attacks and unlearning methods. A method is one named function."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, get_type_hints

from codeprivacy.core.errors import BenchError, MethodError
from codeprivacy.core.validation import require


@dataclass(frozen=True)
class Method:
    """A function that a decorator such as `@attack` has registered.

    Attributes:
        builtin_package: The package that holds the built-in methods of this type.
        name: The name that results and `--method` use.
        function: The decorated function.
        settings: Its keyword-only parameters, which `--set` can override.
        code: The hash of its source. Without one, its outputs are not cached.
        origin: The built-in name or the directory from which another process can load it.
    """

    builtin_package: ClassVar[str]

    name: str
    function: Callable[..., Any]
    settings: dict[str, inspect.Parameter]
    code: str | None = field(default=None, kw_only=True)
    origin: str | None = field(default=None, kw_only=True)

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self.function(*arguments, **settings)

    def describe(self) -> dict[str, Any]:
        """Return the keys that `bench list --json` adds after `summary` for this type of method."""
        return {}

    @property
    def summary(self) -> str:
        """The first line of the function's docstring."""
        return (inspect.getdoc(self.function) or "").partition("\n")[0]


def split_signature(
    name: str, function: Callable[..., Any], *signatures: str
) -> tuple[dict[str, inspect.Parameter], dict[str, inspect.Parameter]]:
    """Return the positional parameters of `function`, and its keyword-only ones, which are its settings.

    Args:
        name: The method's name, for error messages.
        function: The decorated function.
        signatures: The accepted positional parameters, such as `"(model, job)"`. Only their count is checked.
    """
    parameters = dict(inspect.signature(function, eval_str=True).parameters)
    if inspect.isfunction(function):
        # eval_str leaves nested strings, such as the one in list["int"], unresolved.
        type_hints = get_type_hints(function, include_extras=True)
        for key, parameter in parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and key in type_hints:
                parameters[key] = parameter.replace(annotation=type_hints[key])
    settings = {
        key: parameter for key, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    }
    positional_parameters = {key: parameter for key, parameter in parameters.items() if key not in settings}
    accepted_counts = {signature.count(",") + 1 for signature in signatures}
    all_have_defaults = all(setting.default is not setting.empty for setting in settings.values())
    require(
        len(positional_parameters) in accepted_counts and all_have_defaults,
        f"{name} must take {' or '.join(signatures)}, then `*` and settings that have defaults.",
    )
    return positional_parameters, settings


@contextmanager
def wrap_method_errors() -> Iterator[None]:
    """Convert any exception in the block to a MethodError, with the traceback unless it is a BenchError."""
    try:
        yield
    except BenchError as error:
        raise MethodError(str(error)) from error
    except (Exception, SystemExit) as error:
        raise MethodError(f"it raised an exception.\n{traceback.format_exc()}") from error
