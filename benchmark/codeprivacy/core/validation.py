"""Validates values from TOML files and the command line against type annotations."""

import tomllib
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeAliasType, TypeVar, Union

from codeprivacy.core.errors import BenchError, build_unknown_name_error

# A `type` statement would hide the metadata of these aliases from `get_args`.
_Number = TypeVar("_Number")
Positive = Annotated[_Number, "above 0"]
ModelName = Annotated[str, "a hub id, or a directory"]
MAX_TOML_BYTES = 100_000
UNION_TYPES = (Union, UnionType)  # one type from Python 3.14 on


def read_toml[T](cls: type[T] | dict[str, type[T]], path: Path, **fixed_fields: object) -> T:
    """Build a dataclass from a TOML file.

    Args:
        cls: The dataclass, or a dataclass for each value of the file's `kind` key.
        path: The file. A field of type `Path` or `ModelName` is relative to its directory.
        fixed_fields: Values of fields that the file may not set. They are not validated.
    """
    from codeprivacy.core.pydantic_adapters import validate_fields

    try:
        require(path.stat().st_size <= MAX_TOML_BYTES, f"it is larger than {MAX_TOML_BYTES:,} bytes.")
        table = _normalize_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        if isinstance(cls, dict):
            type_name = str(table.pop("kind", "")).lower()
            if type_name not in cls:
                raise build_unknown_name_error("kind", type_name, cls)
            cls = cls[type_name]
        return validate_fields(cls, table, path.parent, fixed_fields)
    except UnicodeDecodeError as error:
        raise BenchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, ValueError, RecursionError, BenchError) as error:
        raise BenchError(f"{path}: {error}") from error


def validate_value(name: str, value: Any, annotation: Any, base_directory: Path = Path()) -> Any:
    """Return `value` as the type `annotation`, or raise a BenchError that refers to it as `name`.

    A `Path` or a `ModelName` is relative to `base_directory`.
    """
    from codeprivacy.core.pydantic_adapters import validate_with_adapter

    return validate_with_adapter(name, value, annotation, base_directory)


def resolve_alias(annotation: Any) -> Any:
    """Return the type that `annotation` names, if a `type` statement defined it."""
    while isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    return annotation


def require(condition: bool, message: str) -> None:
    """Raise a BenchError with `message` unless `condition` is true."""
    if not condition:
        raise BenchError(message)


def _normalize_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Convert keys such as `Non-Members` to `non_members`."""
    normalized_table = {key.lower().replace("-", "_"): value for key, value in table.items()}
    require(len(normalized_table) == len(table), "two keys differ only in case or dashes.")
    return normalized_table
