"""Loads built-in methods by name, and a user's methods from their directories."""

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from codeprivacy.core.errors import BenchError, MethodError, build_unknown_name_error
from codeprivacy.core.hashing import get_source_hash
from codeprivacy.core.validation import require
from codeprivacy.tasks.method import Method, wrap_method_errors
from codeprivacy.tasks.method_index import find_method_directory
from codeprivacy.tasks.settings import Parameters, override_defaults, resolve_settings
from codeprivacy.tasks.submission_config import (
    METHOD_FILE_NAME,
    SUBMISSION_CONFIG_NAME,
    SubmissionConfig,
    compute_method_hash,
)

# A plain union, because it is also passed to isinstance.
MethodSpecifier = str | Path | Method


def get_builtin_methods[M: Method](method_type: type[M]) -> dict[str, M]:
    """Return the built-in methods of `method_type` by name."""
    return _import_builtin_methods(method_type.builtin_package)


def list_specifiers(specifiers: MethodSpecifier | Iterable[MethodSpecifier]) -> list[MethodSpecifier]:
    """Return `specifiers`, which may be a single one, as a list."""
    if isinstance(specifiers, str) or not isinstance(specifiers, Iterable):
        return [specifiers]
    return list(specifiers)


def find_methods[M: Method](
    specifiers: MethodSpecifier | Sequence[MethodSpecifier], method_type: type[M]
) -> tuple[list[M], list[MethodError]]:
    """Return the distinct methods for `specifiers`, and an error for each one whose import raised.

    Args:
        specifiers: One or several arguments for `find_method`.
        method_type: The subclass of Method that the task runs.
    """
    methods_by_identity = {}
    failures = []
    for specifier in list_specifiers(specifiers):
        try:
            method = find_method(specifier, method_type)
        except MethodError as error:
            failures.append(MethodError(f"{specifier}: {error}"))
        else:
            methods_by_identity[id(method)] = method
    return list(methods_by_identity.values()), failures


def find_method[M: Method](specifier: MethodSpecifier, method_type: type[M]) -> M:
    """Return the method of `method_type` for `specifier`.

    `specifier` is the method itself, or a name or path that `find_method_directory` accepts.
    """
    decorator = method_type.__name__.lower()
    if isinstance(specifier, Method):
        if not isinstance(specifier, method_type):
            raise BenchError(f"{specifier.name} is not an @{decorator}, which this task needs.")
        return specifier
    if not isinstance(specifier, str | Path):
        if callable(specifier):
            name = getattr(specifier, "__name__", type(specifier).__name__)
            raise BenchError(f'{name} is an undecorated function. Put @{decorator}("NAME") above its def.')
        raise BenchError(
            f"a method is a name, a directory or an @{decorator} function, not {specifier!r:.80}."
        )
    builtin_methods = get_builtin_methods(method_type)
    directory = find_method_directory(specifier, builtin_methods)
    return _load_directory(directory, method_type) if directory else builtin_methods[str(specifier)]


def get_default_split(methods: Sequence[Method]) -> str:
    """Return `test` if all `methods` are built in. A method under development defaults to `dev`."""
    return "test" if all(_is_builtin(method) for method in methods) else "dev"


def get_method_parameters(
    methods: Sequence[Method], defaults: Mapping[str, Any]
) -> list[tuple[str, Parameters]]:
    """Return the name and settings of each of `methods`, as `resolve_settings` takes them.

    Args:
        methods: The methods of a run.
        defaults: Replacements for the defaults of built-in methods, keyed as for `--set`.
    """
    named_parameters: list[tuple[str, Parameters]] = []
    for method in methods:
        method_defaults = {}
        if _is_builtin(method):
            method_defaults = {key.removeprefix(f"{method.name}."): value for key, value in defaults.items()}
        named_parameters.append((method.name, override_defaults(method.settings, method_defaults)))
    return named_parameters


@cache
def _import_builtin_methods(package_name: str) -> dict[str, Any]:
    package = importlib.import_module(package_name)
    methods = {}
    for module_info in pkgutil.iter_modules(package.__path__, f"{package_name}."):
        for method in _list_defined_methods(importlib.import_module(module_info.name), Method):
            methods[method.name] = replace(method, code=get_source_hash(), origin=method.name)
    return methods


def _is_builtin(method: Method) -> bool:
    return method is get_builtin_methods(type(method)).get(method.name)


def _load_directory[M: Method](directory: Path, method_type: type[M]) -> M:
    """Load the method in `directory`. The settings in its submission.toml become its defaults."""
    if not (directory / SUBMISSION_CONFIG_NAME).is_file():
        return _load_method_file(directory, method_type)
    config = SubmissionConfig.read(directory)
    config.get_dependency_versions()  # Raises if a dependency is missing.
    if config.builtin:
        builtin_methods = get_builtin_methods(method_type)
        if config.builtin not in builtin_methods:
            raise build_unknown_name_error("builtin method", config.builtin, builtin_methods)
        method = builtin_methods[config.builtin]
    else:
        method = _load_method_file(directory, method_type)
    [defaults] = resolve_settings([(method.name, method.settings)], config.settings)
    return replace(method, settings=override_defaults(method.settings, defaults))


def _load_method_file[M: Method](directory: Path, method_type: type[M]) -> M:
    path = directory / METHOD_FILE_NAME
    require(path.is_file(), f"{directory} has no {METHOD_FILE_NAME}.")
    code_hash = compute_method_hash(directory)
    module = _execute_method_file(path, code_hash)
    # A copy in another directory has the same module name, and may have been deleted since it was loaded.
    sys.modules[module.__name__] = module
    methods = _list_defined_methods(module, method_type)
    decorator = method_type.__name__.lower()
    require(len(methods) == 1, f"{path} must define one @{decorator}, not {len(methods)}.")
    return replace(methods[0], code=code_hash, origin=str(directory))


@cache
def _execute_method_file(path: Path, code_hash: str) -> ModuleType:
    """Import `path` once for each `code_hash`. A failure isn't cached, so a retry sees a new dependency."""
    module_name = f"codeprivacy_method_{code_hash[:16]}"
    # Loaded as a package, method.py can import sibling modules with `from . import helpers`.
    spec = importlib.util.spec_from_file_location(
        module_name, path, submodule_search_locations=[str(path.parent)]
    )
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    with wrap_method_errors():
        spec.loader.exec_module(module)
    return module


def _list_defined_methods[M: Method](module: ModuleType, method_type: type[M]) -> list[M]:
    """Return the methods that `module` or its submodules define, without those imported from elsewhere."""
    return [
        value
        for value in vars(module).values()
        if isinstance(value, method_type) and value.function.__module__.startswith(module.__name__)
    ]
