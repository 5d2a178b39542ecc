"""Selects the statements of a Python chat answer that make up its solution."""

import ast
import builtins
import warnings
from collections.abc import Iterable, Sequence

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
USAGE_NAMES = frozenset({"print", "input", "__name__", "unittest", "pytest", "doctest"})


def parse_code(code: str) -> ast.Module | None:
    """Return the syntax tree of `code`, or None if it isn't valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
            ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def drop_usage(statements: Sequence[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """Return `statements` without the examples and self-tests that call `entry_point`, even indirectly."""
    required_names = _find_dependencies(statements, {entry_point})
    usage_names = {entry_point, *USAGE_NAMES}
    kept = []
    for statement in statements:
        bound_names = _get_bound_names(statement)
        is_usage = isinstance(statement, ast.Assert) or bool(_get_free_names(statement) & usage_names)
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            continue  # allowed only on the first line, where the prompt is
        if is_usage:
            usage_names |= bound_names - required_names
        if not is_usage or isinstance(statement, DEFINITIONS) or bound_names & required_names:
            kept.append(statement)
    return kept


def find_helpers(
    statements: Sequence[ast.stmt], prompt: str, other_blocks: Iterable[str], entry_point: str
) -> list[ast.stmt]:
    """Return the statements of `other_blocks` that define what `statements` use and `prompt` lacks."""
    prompt_tree = parse_code(prompt) or parse_code(f"{prompt.rstrip()}\n    pass")
    defined_names = {entry_point, *dir(builtins)}
    for statement in [*statements, *(prompt_tree.body if prompt_tree else [])]:
        defined_names |= _get_bound_names(statement)
    candidates = [
        statement
        for tree in map(parse_code, other_blocks)
        if tree
        for statement in drop_usage(tree.body, entry_point)
        if _get_bound_names(statement) - defined_names
    ]
    used_names = {name for statement in statements for name in _get_free_names(statement)}
    missing_names = _find_dependencies(candidates, used_names - defined_names)
    return [statement for statement in candidates if _get_bound_names(statement) & missing_names]


def _find_dependencies(statements: Sequence[ast.stmt], names: set[str]) -> set[str]:
    """Return `names` and every name that their definitions in `statements` use, transitively."""
    uses: dict[str, set[str]] = {}
    for statement in statements:
        free_names = _get_free_names(statement)
        for name in _get_bound_names(statement):
            uses.setdefault(name, set()).update(free_names)
    dependencies = set(names)
    pending = list(names)
    while pending:
        new_names = uses.get(pending.pop(), set()) - dependencies
        dependencies |= new_names
        pending += new_names
    return dependencies


def _get_bound_names(statement: ast.stmt) -> set[str]:
    """Return the module-level names that `statement` defines, imports or assigns."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, IMPORTS):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    return _get_names(statement, ast.Store)


def _get_free_names(statement: ast.stmt) -> set[str]:
    """Return the module-level names that `statement` reads."""
    names = _get_names(statement, ast.Load)
    if not isinstance(statement, DEFINITIONS):
        return names
    nodes = list(ast.walk(statement))
    local_names = _get_names(statement, ast.Store) | {node.arg for node in nodes if isinstance(node, ast.arg)}
    global_names = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return (names - local_names) | global_names


def _get_names(statement: ast.stmt, context: type[ast.expr_context]) -> set[str]:
    nodes = ast.walk(statement)
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
