"""Reads a method's name and model annotation from its source, without running it or importing torch."""

import ast
from dataclasses import dataclass
from pathlib import Path

from codeprivacy.core.errors import build_unknown_name_error
from codeprivacy.runner.registry import TASK_TYPES
from codeprivacy.submissions.submission import Submission
from codeprivacy.tasks.method_index import iter_registrations
from codeprivacy.tasks.submission_config import METHOD_FILE_NAME


@dataclass(frozen=True)
class MethodSignature:
    """What static analysis shows of a method.

    Attributes:
        name: The name that its decorator registers.
        model_annotation: The unqualified annotation of its first parameter, or "" if it has none.
    """

    name: str
    model_annotation: str


def find_builtin_sources() -> dict[str, Path]:
    """Map each built-in method's name to the file that defines it."""
    sources: dict[str, Path] = {}
    for task_type in TASK_TYPES.values():
        sources |= task_type.find_builtin_sources()
    return sources


def read_signature(submission: Submission) -> MethodSignature | None:
    """Return the signature of `submission`'s method, or None if only running its code would determine it."""
    builtin_name = submission.config.builtin
    if builtin_name:
        sources = find_builtin_sources()
        if builtin_name not in sources:
            raise build_unknown_name_error("builtin method", builtin_name, sources)
        signatures = {signature.name: signature for signature in _parse_signatures(sources[builtin_name])}
        return signatures.get(builtin_name, MethodSignature(builtin_name, ""))
    candidates = _parse_signatures(submission.directory / METHOD_FILE_NAME)
    return candidates[0] if len(candidates) == 1 else None


def _parse_signatures(path: Path) -> list[MethodSignature]:
    try:
        module = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, MemoryError, RecursionError):
        return []
    decorator_names = {task_type.method_decorator for task_type in TASK_TYPES.values()}
    signatures = []
    for decorator, name, arguments in iter_registrations(module):
        if _get_identifier(decorator) in decorator_names:
            parameters = [*arguments.posonlyargs, *arguments.args]
            model_annotation = _get_identifier(parameters[0].annotation if parameters else None)
            signatures.append(MethodSignature(name, model_annotation))
    return signatures


def _get_identifier(node: ast.expr | None) -> str:
    """Return the last component of a name, which may be dotted or quoted."""
    if node is None:
        return ""
    return ast.unparse(node).strip("'\"").rpartition(".")[2]
