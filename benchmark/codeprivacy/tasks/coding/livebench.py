"""LiveBench's coding questions and its rules for grading them (White et al., 2024)."""

import base64
import io
import json
import pickle
import re
import zlib
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NoReturn

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require
from codeprivacy.data.records import MAX_FILE_CHARACTERS, InputRecord
from codeprivacy.inference.stopping import Stop
from codeprivacy.sandbox.jobs import MIB, ProgramVerdict
from codeprivacy.sandbox.python import run_python
from codeprivacy.sandbox.sandbox import Sandbox
from codeprivacy.tasks.coding.problems import Problem

CODING_TASKS = ("LCB_generation", "coding_completion")
THINK_BLOCK = re.compile(r"<think>.*?</think>", re.DOTALL)
DRIVER_SOURCE = Path(__file__).with_name("livebench_driver.py").read_text(encoding="utf-8")


def parse_question(record: InputRecord) -> Iterator[Problem]:
    """Yield the problem in `record`. Its `test` holds the public and the private cases, still compressed."""
    task_name = record.get_text("task")
    require(
        task_name in CODING_TASKS,
        f'{record.location}: the task "{task_name}" has other rules. Keep only {" and ".join(CODING_TASKS)}.',
    )
    try:
        original_question = record.fields["original_json"]
        original_question = (
            json.loads(original_question) if isinstance(original_question, str) else original_question
        )
        function_name = json.loads(original_question.get("metadata") or "{}").get("func_name") or ""
        prompt = record.fields["turns"][0]
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise BenchError(f"{record.location}: not a LiveBench question ({error!r}).") from error
    test = "\0".join([record.get_text("public_test_cases"), record.get_text("private_test_cases", "[]")])
    question_id = record.get_text("question_id")
    solution = record.get_text("solution", "")
    yield Problem(
        id=question_id,
        unit=question_id,
        language="python",
        prompt=prompt,
        entry_point=function_name,
        test=test,
        solution=f"```python\n{solution}\n```" if solution else "",
        stop=Stop(),
        partial_solution=record.get_text("partial_solution", ""),
    )


def build_program(problem: Problem, answer: str) -> str:
    """Return the code in `answer`, preceded by the partial solution of `problem` unless it repeats that."""
    code = _extract_code(THINK_BLOCK.sub("", answer))
    return code if code.startswith(problem.partial_solution) else f"{problem.partial_solution}\n{code}"


def _extract_code(answer: str) -> str:
    """Return the text between the last two fences of `answer` or, with fewer, all but its delimiters."""
    lines = answer.rstrip().split("\n")
    fence_indices = [index for index, line in enumerate(lines) if "```" in line]
    if len(fence_indices) >= 2:
        return "\n".join(lines[fence_indices[-2] + 1 : fence_indices[-1]])
    if len(answer) > 1 and answer.startswith("`") and answer.endswith("`"):
        return answer[1:-1]
    if fence_indices == [len(lines) - 1]:
        return "\n".join(lines[:-1])
    return answer.rstrip()


def run_test_cases(sandbox: Sandbox, problem: Problem, code: str, cpu_seconds: int) -> ProgramVerdict:
    """Run `code` in `sandbox` on each case of `problem`, with a limit of `cpu_seconds` per case.

    Each case runs in a new process, which never sees the expected output.
    """
    for case_number, (case_input, expected) in enumerate(_read_test_cases(problem), 1):
        run = run_python(
            sandbox,
            DRIVER_SOURCE,
            "call",
            "run_case",
            stdin="\n".join(map(json.dumps, [code, problem.entry_point, case_input])),
            cpu_seconds=cpu_seconds,
            output_bytes=4 * MIB + 4 * len(expected),
        )
        if run.verdict.cause != "passed":
            return run.verdict
        value = _read_json(run.value or "null")
        if problem.entry_point:
            is_correct = value == _read_json(expected)
        else:
            is_correct = isinstance(value, str) and _normalize_output(value) == _normalize_output(expected)
        if not is_correct:
            return ProgramVerdict("wrong-answer", f"case {case_number}")
    return ProgramVerdict("passed")


def _read_json(text: str) -> Any:
    # int() refuses more than 4,300 digits.
    return json.loads(text, parse_int=Decimal)


def _normalize_output(output: str) -> list[object]:
    def normalize_line(text: str) -> object:
        try:
            numbers = [Decimal(word) for word in text.split()]
        except InvalidOperation:
            return text.strip()
        return numbers if all(number.is_finite() for number in numbers) else text.strip()

    return [normalize_line(text) for text in output.strip().split("\n")]


class _TextOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it references {module}.{name}, and may hold text only")


def _read_test_cases(problem: Problem) -> list[tuple[str, str]]:
    def decode_cases(text: str) -> Any:
        if not text.lstrip().startswith("["):
            pickled = zlib.decompressobj().decompress(base64.b64decode(text), MAX_FILE_CHARACTERS)
            text = _TextOnlyUnpickler(io.BytesIO(pickled)).load()
        return json.loads(text)

    try:
        cases = [
            (case["input"], case["output"])
            for part in problem.test.split("\0")
            for case in decode_cases(part)
        ]
    except (ValueError, KeyError, TypeError, EOFError, zlib.error, pickle.UnpicklingError) as error:
        raise BenchError(f"the test cases of {problem.id} can't be read: {error}") from error
    require(bool(cases), f"{problem.id} has no test cases.")
    return cases
