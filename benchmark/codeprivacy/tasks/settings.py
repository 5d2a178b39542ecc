"""Resolves `--set KEY=VALUE` overrides against the annotations of the parameters that they set."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from codeprivacy.core.errors import UnknownSetting, build_unknown_name_error
from codeprivacy.core.validation import validate_value
from codeprivacy.tasks.setting_parser import parse_text

type Parameters = Mapping[str, inspect.Parameter]


def resolve_settings(
    methods: Sequence[tuple[str, Parameters]], overrides: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Return the value of every setting of each method.

    Args:
        methods: The name and the settings of each method.
        overrides: Values or their text. `METHOD.KEY` sets one method's, and takes precedence over `KEY`.

    Raises:
        UnknownSetting: If no method has a key of `overrides`.
    """
    require_known_keys(methods, overrides)
    resolved_settings = []
    for method_name, parameters in methods:
        values = {}
        for key, parameter in parameters.items():
            qualified_key = f"{method_name}.{key}"
            if qualified_key in overrides:
                values[key] = _parse_value(qualified_key, overrides[qualified_key], parameter)
            elif key in overrides:
                values[key] = _parse_value(key, overrides[key], parameter)
            else:
                values[key] = parameter.default
        resolved_settings.append(values)
    return resolved_settings


def override_defaults(parameters: Parameters, defaults: Mapping[str, Any]) -> dict[str, inspect.Parameter]:
    """Return a copy of `parameters` whose default values are replaced by those in `defaults`."""
    return {
        key: parameter.replace(default=defaults.get(key, parameter.default))
        for key, parameter in parameters.items()
    }


def resolve_fields[T](settings_type: type[T], overrides: Mapping[str, Any], **defaults: Any) -> T:
    """Build the dataclass `settings_type` from `overrides`, then `defaults`, then its field defaults."""
    parameters = inspect.signature(settings_type, eval_str=True).parameters
    [values] = resolve_settings([("", parameters)], {**defaults, **overrides})
    return settings_type(**values)


def describe_settings(parameters: Parameters, /, **defaults: Any) -> dict[str, Any]:
    """Return the `settings` and `choices` of `parameters` for `bench list`. `defaults` take precedence."""
    settings = {key: defaults.get(key, parameter.default) for key, parameter in parameters.items()}
    choices = {
        key: get_args(parameter.annotation)
        for key, parameter in parameters.items()
        if get_origin(parameter.annotation) is Literal
    }
    return {"settings": settings, "choices": choices}


def require_known_keys(methods: Sequence[tuple[str, Iterable[str]]], overrides: Mapping[str, Any]) -> None:
    """Raise UnknownSetting for a key of `overrides` that none of `methods`, each a name and its keys, has."""
    valid_keys: set[str] = set()
    for method_name, parameters in methods:
        for key in parameters:
            valid_keys.update((key, f"{method_name}.{key}"))
    for key in overrides:
        if key not in valid_keys:
            # Qualified keys are suggested only if the unknown key is qualified.
            suggestions = {name for name in valid_keys if "." in key or "." not in name}
            error = UnknownSetting(*build_unknown_name_error("setting", key, suggestions).args)
            error.key = key
            raise error


def _parse_value(key: str, value: Any, parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = Any if parameter.default is None else type(parameter.default)
    if isinstance(value, str):
        value = parse_text(value, annotation)
    return validate_value(f"the setting {key}", value, annotation)
