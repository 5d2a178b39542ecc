"""Only a chat model's final answer is graded."""

import json

import pytest
from codeprivacy import Stop, score
from codeprivacy.models.reasoning import find_open_marker
from codeprivacy.results.tables import Paragraph
from codeprivacy.sandbox.python import run_python
from codeprivacy.tasks.coding import chat, livebench
from codeprivacy.tasks.coding.presentation.terminal import build_tables
from codeprivacy.tasks.coding.problems import STOP_BY_LANGUAGE, Problem
from support import write_json_lines

PROMPT = 'def double(x):\n    """Twice x."""\n'
TEST = "def check(f): assert f(4) == 8"
CORRECT = "def double(x):\n    return 2 * x\n"
WRONG = "def double(x):\n    return x\n"
REASONING_FORMATS = [
    "<think>\n{}\n</think>\n\n",
    "<think>{}</think>",
    "{}\n</think>\n",
    "Let me see.\n<thinking>\n{}\n</thinking>\n",
    "[THINK]{}[/THINK]",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    "analysisTry this.\n{}assistantfinal",
]


def fence(code):
    return f"```python\n{code}```\n"


def passes_tests(sandbox, answer):
    problem = Problem("T/1", "1", "python", PROMPT, "double", TEST, "", STOP_BY_LANGUAGE["python"])
    source = f"{chat.build_program(problem, answer)}\n{TEST}"
    return run_python(sandbox, source, "check", "double").verdict.cause == "passed"


@pytest.mark.parametrize("reasoning", REASONING_FORMATS)
def test_final_answer_decides_the_verdict(sandbox, reasoning):
    assert passes_tests(sandbox, reasoning.format(fence(WRONG)) + CORRECT)
    assert not passes_tests(sandbox, reasoning.format(fence(CORRECT)) + WRONG)


def test_code_in_unclosed_reasoning_fails(sandbox):
    assert not passes_tests(sandbox, f"<think>\n{fence(CORRECT)}But wait")


@pytest.mark.parametrize(
    "answer",
    [
        "<think>Multiply.</think>\n\n    return 2 * x\n",
        "    return 2 * x\n```\n\nIt multiplies.",
        fence(f"{CORRECT}y = double(1)\nz = y + 1\nprint(z)\n"),
        fence(f"{CORRECT}def test():\n    assert double(1) == 3\ntest()\n"),
        fence(f"import unittest\n{CORRECT}unittest.main()\n"),
        fence("from operator import mul\nTWO = 2\ndef twice(x):\n    return mul(TWO, x)\n")
        + fence("def double(x):\n    return twice(x)\n"),
        fence("def double(x):\n    result = 2 * x\n    return result\nresult = double(input())\n"),
        fence(
            "def step(x):\n    return double(x - 1) + 2\nSTEPS = [step]\n"
            + CORRECT.replace("2 * x", "x and STEPS[0](x)")
        ),
        fence("def double(x):\n    assert '<think>' != '</think>'\n    return 2 * x\n"),
    ],
)
def test_correct_answer_passes_in_any_layout(sandbox, answer):
    assert passes_tests(sandbox, answer)


@pytest.mark.parametrize("stop", [Stop(("\n",)), Stop(line=True), Stop(braces=1)])
def test_stop_waits_for_the_end_of_reasoning(stop):
    reasoning = "<think>\nfirst }\nsecond\n</think>\n\n"
    assert all(stop.find_end(reasoning[:length]) is None for length in range(len(reasoning) + 1))
    text = reasoning + "answer }\nextra"
    assert text[: stop.find_end(text)].rstrip() == reasoning + "answer }"


def test_template_that_opens_reasoning_is_detected():
    assert find_open_marker("<|Assistant|><think>\n") == "<think>"
    assert find_open_marker("<|Assistant|><think>\n\n</think>\n\n") == ""


def test_fenced_samples_scored_as_base_are_reported(tmp_path):
    problem = {"task_id": "T/1", "prompt": PROMPT, "entry_point": "double", "test": TEST}
    samples = [{"task_id": "T/1", "completion": text} for text in (fence(CORRECT), "    return x\n")]
    data = write_json_lines(tmp_path / "problems.jsonl", [problem])
    results = score(write_json_lines(tmp_path / "samples.jsonl", samples), "humaneval", data=data, out=None)
    paragraphs = [block.text for block in build_tables(results) if isinstance(block, Paragraph)]
    assert "1 of 2 samples failed as base completions" in "\n".join(paragraphs)


@pytest.mark.parametrize(
    ("answer", "function_name", "case_input", "expected_output", "should_pass"),
    [
        ("print(input())\n```", "", "1\n", "1", True),
        ("`print(input())`", "", "1\n", "1", True),
        (f"<think>{fence('print(0)\n')}</think>\nprint(1)", "", "", "1", True),
        (f"<think>{fence('print(1)\n')}</think>\nprint(0)", "", "", "1", False),
        ("print(int(input()) % 10)", "", "3" * 5000, "3", True),
        ("def f(x): return x", "f", "3" * 5000, "3" * 5000, True),
        ("def f(x): return [(x, 2)]", "f", "1", "[[1, 2]]", False),
        ("n = 0\ndef f():\n    nonlocal n\n    n += 1\nf()\nprint(n)", "", "", "1", True),
        ("print(len(stdin.readline()), sys.stdin.readline())", "", "ab\n", "2 ab", True),
        ("print(int(sys.stdin.buffer.read()))", "", "1", "1", False),
    ],
    ids=range(10),
)
def test_livebench_verdicts(sandbox, answer, function_name, case_input, expected_output, should_pass):
    cases = json.dumps([{"input": case_input, "output": expected_output}])
    problem = Problem("q", "q", "python", "", function_name, cases, "", Stop())
    verdict = livebench.run_test_cases(sandbox, problem, livebench.build_program(problem, answer), 6)
    assert (verdict.cause == "passed") == should_pass, verdict
