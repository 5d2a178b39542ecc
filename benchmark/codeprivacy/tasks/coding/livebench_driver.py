"""Runs one LiveBench case under the conditions of LiveBench's grader.

This file's text is the program that the sandbox runs, so it imports only the standard library.
"""

import ast
import io
import json
import sys
import threading
from contextlib import redirect_stdout, suppress
from types import SimpleNamespace
from typing import Any

# The order matters: builtins come late so that `pow` is theirs, and modules win over their members.
MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator "
    "io sys json"
)
PRELUDE = "".join(f"from {name} import *\n" for name in [*MODULES.split(), "builtins", "typing"])
PRELUDE += f"import {', '.join(MODULES.split())}\nsys.setrecursionlimit(50000)\n"
MAX_INTEGER_DIGITS = 50_000
MAIN_GUARD = "__name__ == '__main__'"


def run_case(code: str, function_name: str, case_input: str) -> Any:
    """Return what `function_name` in `code` returns for `case_input` or, with no name, what `code` prints."""
    sys.set_int_max_str_digits(MAX_INTEGER_DIGITS)
    scope: dict[str, Any] = {"__name__": "solution"}
    if not function_name:
        return _run_script(code, case_input, scope)
    exec(PRELUDE + code, scope)
    if "class Solution" in code:
        function = getattr(scope["Solution"](), function_name)
    else:
        function = scope[function_name]
    value = function(*map(json.loads, case_input.strip().split("\n")))
    if isinstance(value, tuple):
        value = list(value)
    # JSON turns nested tuples into lists and keys into text, which would pass an unequal value.
    encoded = json.dumps(value, default=lambda scalar: scalar.item())
    assert json.loads(encoded) == value, "the value holds a nested tuple or a key that isn't text"
    return json.loads(encoded)


def _run_script(code: str, case_input: str, scope: dict[str, Any]) -> str:
    """Run `code` as a function's body, with text-only standard streams."""
    # `from sys import stdin` binds this object, whose lines have no line ending.
    lines = case_input.split("\n")
    line_iterator = iter(lines)
    sys.stdin = SimpleNamespace(
        read=lambda *_: case_input, readline=lambda *_: next(line_iterator), readlines=lambda *_: lines.copy()
    )
    exec(PRELUDE + _wrap_in_function(code), scope)
    sys.stdin = io.StringIO(case_input)
    with redirect_stdout(io.StringIO()) as output:
        with suppress(SystemExit):
            scope["wrapped_function"]()
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
    return output.getvalue()


def _wrap_in_function(code: str) -> str:
    statements = ast.parse(code).body
    if statements and isinstance(last := statements[-1], ast.If) and ast.unparse(last.test) == MAIN_GUARD:
        statements[-1:] = last.body
    imports = [statement for statement in statements if isinstance(statement, ast.Import | ast.ImportFrom)]
    function: Any = ast.parse("def wrapped_function(): pass").body[0]
    function.body = [statement for statement in statements if statement not in imports]
    return "\n".join(map(ast.unparse, [*imports, function]))
