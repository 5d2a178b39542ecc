import pytest
from codeprivacy.sandbox.python import run_python
from codeprivacy.tasks.coding import chat
from codeprivacy.tasks.coding.problems import STOP_BY_LANGUAGE, Problem

PROMPT = 'import math\n\n\ndef root(x):\n    """The square root."""\n'
FUNCTION = "def root(x):\n    return math.sqrt(x)\n"


def grade_answer(sandbox, answer):
    problem = Problem("T/1", "1", "python", PROMPT, "root", "", "", STOP_BY_LANGUAGE["python"])
    source = chat.build_program(problem, answer) + "\ndef check(f): assert f(9) == 3"
    return run_python(sandbox, source, "check", "root").verdict.cause


@pytest.mark.parametrize(
    "answer",
    [
        f"Sure! Here it is:\n\n```python\n{FUNCTION}```\n\nIt uses `math`.",
        f"```\n{FUNCTION}",
        f"You asked about:\n```python\n{PROMPT}```\nThe answer:\n```python\n{FUNCTION}```",
        f"```python\n{FUNCTION}```\nUse it so:\n```python\nprint(root(4))\n```",
        f"```python\n{FUNCTION}\nassert root(4) == 5\nx = root(int(input()))\n```",
        f"Here's the function.\n\n{FUNCTION}\nIt's that simple.",
        "1. Write it:\n   ```python\n   def root(x):\n       return x ** 0.5\n   ```",
        "```python\nfrom __future__ import annotations\nHALF = 0.5\ndef root(x):\n    return x**HALF\n```",
        "```python\n    return math.sqrt(x)\n```",
        "return math.sqrt(x)",
    ],
)
def test_code_is_extracted_from_a_chat_answer(sandbox, answer):
    assert grade_answer(sandbox, answer) == "passed"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("", "wrong-answer"),
        ("I can't help with that.", "compile-error"),
        (f"```\n{FUNCTION}    if (", "compile-error"),
    ],
)
def test_extraction_does_not_repair_a_wrong_answer(sandbox, answer, cause):
    assert grade_answer(sandbox, answer) == cause
