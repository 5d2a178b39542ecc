"""Validates values against type annotations with pydantic, which is slow to import: use `validation`."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Strict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
)
from pydantic_core import ErrorDetails, PydanticCustomError, PydanticKnownError

from codeprivacy.core.errors import BenchError, build_unknown_name_error
from codeprivacy.core.validation import UNION_TYPES, ModelName, Positive, resolve_alias

TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
    list: "a list",
    tuple: "a list",
    set: "a list",
    dict: "a table",
    Path: "a path",
    type(None): "none",
}
EXPECTED_BY_ERROR_TYPE = {f"{cls.__name__.lower()}_type": name for cls, name in TYPE_NAMES.items()} | {
    "string_type": "text"
}
POSITIVE_MARKER = get_args(Positive)[1]
MODEL_NAME_MARKER = get_args(ModelName)[1]
ADAPTER_CONFIG = ConfigDict(arbitrary_types_allowed=True)


def validate_with_adapter(name: str, value: Any, annotation: Any, base_directory: Path) -> Any:
    """Return `value` as `annotation`, or raise a BenchError that calls it `name`.

    A `Path` or a `ModelName` is relative to `base_directory`.
    """
    return _run_adapter(_build_adapter(_translate_annotation(annotation)), name, value, base_directory)


def validate_fields(
    cls: Any, table: dict[str, Any], base_directory: Path, fixed_fields: Mapping[str, Any]
) -> Any:
    """Build the dataclass `cls` from `table` and the unvalidated `fixed_fields`.

    A `Path` or a `ModelName` is relative to `base_directory`.
    """
    adapter = _get_fields_adapter(cls, frozenset(fixed_fields))
    return cls(**fixed_fields, **_run_adapter(adapter, "", table, base_directory))


def _run_adapter(adapter: TypeAdapter[Any], name: str, value: Any, base_directory: Path) -> Any:
    try:
        return adapter.validate_python((value,), context=base_directory)[0]
    except ValidationError as error:
        raise _explain_error(name, error.errors()[0]) from error


@cache
def _get_fields_adapter(cls: Any, excluded: frozenset[str]) -> TypeAdapter[Any]:
    return _build_adapter(_translate_fields(cls, excluded))


def _build_adapter(annotation: Any) -> TypeAdapter[Any]:
    # TypeAdapter refuses a config for a top-level TypedDict, so the value is wrapped in a 1-tuple.
    return TypeAdapter(tuple[annotation], config=ADAPTER_CONFIG)


def _translate_annotation(annotation: Any) -> Any:
    """Return the pydantic annotation that enforces `annotation`, with no coercion between scalars."""
    annotation = resolve_alias(annotation)
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return Annotated[_translate_annotation(arguments[0]), *map(_translate_metadata, arguments[1:])]
    if origin is Literal:
        return Annotated[annotation, WrapValidator(partial(_match_choice, arguments))]
    if origin in UNION_TYPES:
        union: Any = Union[*map(_translate_annotation, arguments)]
        # pydantic reports an optional value's error as that of its one other member.
        if len(arguments) == 2 and type(None) in arguments:
            return union
        return Annotated[union, WrapValidator(partial(_match_union, _describe_type(annotation)))]
    if origin is list and arguments == (str,):
        return Annotated[list[Annotated[str, Strict()]], BeforeValidator(_wrap_single_string)]
    if origin is Callable or origin is type:
        return annotation
    if origin and arguments:
        return origin[*map(_translate_annotation, arguments)]
    if annotation is float:
        return Annotated[float, Strict(), AfterValidator(_reject_nan)]
    if annotation in (int, str, bool):
        return Annotated[annotation, Strict()]
    if annotation is Path:
        return Annotated[Path, AfterValidator(_resolve_path)]
    if dataclasses.is_dataclass(annotation):
        fields = _translate_fields(annotation, frozenset())
        return Annotated[fields, WrapValidator(partial(_build_dataclass, annotation))]
    return annotation


def _translate_metadata(metadata: Any) -> Any:
    if metadata == POSITIVE_MARKER:
        return AfterValidator(_require_positive)
    if metadata == MODEL_NAME_MARKER:
        return AfterValidator(_resolve_model_name)
    return metadata


def _translate_fields(cls: Any, excluded: frozenset[str]) -> Any:
    """Return the annotation of a table with the fields of the dataclass `cls`, less `excluded`."""
    hints = get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(cls):
        if field.name in excluded:
            continue
        annotation = _translate_annotation(hints[field.name])
        is_required = field.default is field.default_factory is dataclasses.MISSING
        fields[field.name] = annotation if is_required else NotRequired[annotation]
    table = TypedDict(cls.__name__, fields)  # type: ignore[misc]
    return Annotated[table, BeforeValidator(partial(_reject_unknown_keys, tuple(fields)))]


def _reject_unknown_keys(keys: tuple[str, ...], table: Any) -> Any:
    if isinstance(table, dict):
        for key in table:
            if key not in keys:
                raise PydanticCustomError("unknown_key", "", {"key": key, "choices": keys})
    return table


def _build_dataclass(cls: Any, value: Any, validate: Callable[[Any], Any]) -> Any:
    return value if isinstance(value, cls) else cls(**validate(value))


def _match_choice(choices: tuple[Any, ...], value: Any, validate: Callable[[Any], Any]) -> Any:
    if isinstance(value, str) and value not in choices:
        by_lowercase = {choice.lower(): choice for choice in choices if isinstance(choice, str)}
        value = by_lowercase.get(value.lower(), value)
    try:
        return validate(value)
    except ValidationError as error:
        raise PydanticCustomError("unknown_choice", "", {"choices": choices}) from error


def _match_union(expected: str, value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError as error:
        raise PydanticCustomError("union_type", "", {"expected": expected}) from error


def _wrap_single_string(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _reject_nan(value: float) -> float:
    if math.isnan(value):
        raise PydanticKnownError("float_type")
    return float(value)


def _require_positive(value: Any) -> Any:
    if value is not None and value <= 0:
        raise PydanticKnownError("greater_than", {"gt": 0})
    return value


def _resolve_path(path: Path, info: ValidationInfo[Path]) -> Path:
    # In double quotes, TOML reads the \t of ..\tasks as a tab.
    if not str(path).isprintable():
        raise PydanticCustomError("path_escape", "")
    return (info.context / Path(str(path).replace("\\", "/")).expanduser()).resolve()


def _resolve_model_name(name: str, info: ValidationInfo[Path]) -> str:
    directory = info.context / name
    return str(directory.resolve()) if name and directory.is_dir() else name


def _describe_type(annotation: Any) -> str:
    annotation = resolve_alias(annotation)
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin is Annotated:
        return _describe_type(arguments[0]) + (" above 0" if POSITIVE_MARKER in arguments else "")
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in UNION_TYPES:
        return " or ".join(map(_describe_type, arguments))
    return TYPE_NAMES.get(origin, str(annotation))


def _explain_error(name: str, error: ErrorDetails) -> BenchError:
    """Turn pydantic's `error` about the value called `name` into a message for the user."""
    value = error["input"]
    context = error.get("ctx", {})
    location = error["loc"][1:]
    keys = [name, *(part for part in location if isinstance(part, str))]
    subject = ".".join(filter(None, keys))
    is_item = bool(location) and isinstance(location[-1], int)
    if error["type"] == "missing":
        if is_item:
            return BenchError(f"{subject} has too few values: {value!r}.")
        return BenchError(f'the key "{subject}" is missing.')
    if is_item:
        subject = f"each of {subject}"
    match error["type"]:
        case "unknown_key":
            return build_unknown_name_error("key", str(context["key"]), context["choices"])
        case "unknown_choice":
            return build_unknown_name_error(f"value for {subject}:", str(value), map(str, context["choices"]))
        case "path_escape":
            return BenchError(f"{subject} has a backslash in double quotes. Write it with /.")
        case "greater_than":
            return BenchError(f"{subject} must be above {context['gt']}, not {value}.")
        case "union_type":
            return BenchError(f"{subject} must be {context['expected']}, not {value!r}.")
        case error_type if error_type in EXPECTED_BY_ERROR_TYPE:
            return BenchError(f"{subject} must be {EXPECTED_BY_ERROR_TYPE[error_type]}, not {value!r}.")
    return BenchError(f"{subject} can't be {value!r}. {error['msg']}.")
