"""Finds built-in methods and method directories without importing them, which would import torch."""

import ast
import importlib.util
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from codeprivacy.core.errors import build_unknown_name_error
from codeprivacy.tasks.submission_config import METHOD_FILE_NAME, SUBMISSION_CONFIG_NAME

LOCAL_SUBMISSIONS_DIRECTORY = Path("submissions")


class Registration(NamedTuple):
    """The source `@decorator("name")`, above a function that has the parameters `arguments`."""

    decorator: ast.expr
    name: str
    arguments: ast.arguments


@cache
def scan_method_package(package_name: str, decorator_name: str) -> dict[str, Path]:
    """Map each name that `decorator_name` registers in `package_name` to its file."""
    spec = importlib.util.find_spec(package_name)
    assert spec and spec.submodule_search_locations
    # Ignoring case also matches a direct call of the method's class.
    registration = re.compile(rf'{re.escape(decorator_name)}\(\s*"([^"]+)"', re.IGNORECASE)
    sources = {}
    for directory in spec.submodule_search_locations:
        for path in Path(directory).glob("*.py"):
            for method_name in registration.findall(path.read_text(encoding="utf-8")):
                sources[method_name] = path
    return sources


def iter_registrations(module: ast.Module) -> Iterator[Registration]:
    """Yield each use of a decorator with one literal name on a top-level function of `module`."""
    for function in module.body:
        if not isinstance(function, ast.FunctionDef):
            continue
        for decorator in function.decorator_list:
            match decorator:
                case ast.Call(func=callee, args=[ast.Constant(value=str(name))]):
                    yield Registration(callee, name, function.args)


def read_builtin_arguments(path: Path, method_name: str) -> ast.arguments | None:
    """Return the parameters of the function in `path` that a decorator registers as `method_name`, if any."""
    registrations = iter_registrations(ast.parse(path.read_bytes()))
    return next((arguments for _, name, arguments in registrations if name == method_name), None)


def find_method_directory(specifier: str | Path, builtin_names: Collection[str]) -> Path | None:
    """Return the directory that `specifier` names, or None if it is one of `builtin_names`.

    A built-in name takes precedence over a path, and a path over the name of a directory in ./submissions.

    Raises:
        BenchError: If `specifier` is none of these.
    """
    if specifier in builtin_names:
        return None
    if Path(specifier).is_dir():
        return Path(specifier).resolve()
    config_paths = LOCAL_SUBMISSIONS_DIRECTORY.glob(f"*/{SUBMISSION_CONFIG_NAME}")
    local_directories = {path.parent.name: path.parent for path in config_paths}
    if specifier in local_directories:
        return local_directories[str(specifier)].resolve()
    own_names = [
        name for name, directory in local_directories.items() if (directory / METHOD_FILE_NAME).is_file()
    ]
    raise build_unknown_name_error("method", str(specifier), {*builtin_names, *own_names})
