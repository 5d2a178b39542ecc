"""Converts the text of `--set KEY=VALUE` to the type that the setting's annotation asks for."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import UNION_TYPES, resolve_alias, validate_value

SEQUENCE_TYPES = (tuple, list, set, frozenset, Sequence)
ITEM_SEPARATOR = re.compile(r",|(?<=\d)\+")
ZERO_PADDED_NUMBER = re.compile(r"0\d+")


def parse_text(text: str, annotation: Any) -> Any:
    """Return the value of type `annotation` that `text` spells. The caller validates the result."""
    annotation = _strip_metadata(annotation)
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin in (str, Path):
        return text
    if origin in UNION_TYPES:
        return _parse_union(text, arguments)
    if origin is Literal:
        if text in arguments:
            return text
        by_spelling = {str(choice).lower(): choice for choice in arguments}
        return by_spelling.get(text.strip().lower(), text)
    if origin in SEQUENCE_TYPES:
        return _parse_sequence(text, origin, arguments)
    if origin is type(None) and text.strip().lower() == "none":
        return None
    return _parse_literal(text)


def _strip_metadata(annotation: Any) -> Any:
    annotation = resolve_alias(annotation)
    return _strip_metadata(get_args(annotation)[0]) if get_origin(annotation) is Annotated else annotation


def _parse_union(text: str, members: tuple[Any, ...]) -> Any:
    """Parse `text` as the first of `members` that accepts it, trying the most specific first."""
    if ZERO_PADDED_NUMBER.fullmatch(text) and str in map(_strip_metadata, members):
        return text
    ordered_members = sorted(members, key=_get_member_priority)
    for member in ordered_members:
        value = parse_text(text, member)
        with suppress(BenchError):
            validate_value("", value, member)
            return value
    # Validation then reports the failure in terms of a member other than None.
    return parse_text(text, next(member for member in members if member is not type(None)))


def _get_member_priority(member: Any) -> int:
    member = _strip_metadata(member)
    origin = get_origin(member) or member
    if origin is Literal:
        return 0
    if origin in (str, Path):
        return 2
    if origin in SEQUENCE_TYPES:
        return 3
    return 1


def _parse_sequence(text: str, origin: Any, arguments: tuple[Any, ...]) -> list[Any]:
    # JSON keeps nested lists and quoted commas intact.
    with suppress(ValueError):
        if text.startswith(('["', "[[")):
            return list(json.loads(text))
    parts = [part.strip() for part in ITEM_SEPARATOR.split(text.strip("[]()")) if part.strip()]
    if origin is tuple and arguments and Ellipsis not in arguments:
        item_types = [*arguments, *[Any] * len(parts)]
    else:
        item_types = [arguments[0] if arguments else Any] * len(parts)
    return list(map(parse_text, parts, item_types))


def _parse_literal(text: str) -> Any:
    if text.strip().lower() in ("true", "false", "null"):
        text = text.lower()
    for parse in (int, float, json.loads):
        with suppress(ValueError):
            return parse(text)
    return text.strip()
