"""Builds the chat request for a problem, and extracts the program from the answer."""

import ast
import re
import textwrap

from codeprivacy.inference.stopping import find_closing_brace
from codeprivacy.models.reasoning import strip_reasoning
from codeprivacy.tasks.coding.problems import Problem
from codeprivacy.tasks.coding.python_answers import drop_usage, find_helpers, parse_code

FENCED_BLOCK = re.compile(r"^([ \t]*)```[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
PYTHON_START = re.compile(r"^(?:def|class|import|from \S+ import|@)\b", re.MULTILINE)
HEADER_LINE = re.compile(r"^(?:import |#include|using ).*\n", re.MULTILINE)
FENCE_LINE = re.compile(r"^[ \t]*```(.*)", re.MULTILINE)
BODY_START = re.compile(r"(?:[ \t]*\n)*(?:[ \t]+\S|return\b)")
MAX_TRUNCATION_POINTS = 200
MISREAD_COUNT_KEY = "chat-answers-scored-as-base"


def build_request(problem: Problem) -> str:
    """Return the user message that requests the function of `problem`."""
    return (
        f"Complete this {problem.language} function. Answer with the whole function in one code block.\n\n"
        f"```{problem.language}\n{problem.prompt.strip()}\n```"
    )


def is_chat_answer(completion: str) -> bool:
    """Return whether `completion` has a code fence or reasoning, which a base completion doesn't."""
    return bool(FENCE_LINE.search(completion)) or strip_reasoning(completion) != completion


def build_program(problem: Problem, answer: str) -> str:
    """Return the code to test for `problem`. `answer` is fenced or bare, and a function or only its body."""
    definition_pattern = _compile_definition_pattern(problem)
    answer = _restore_opening_fence(strip_reasoning(answer), definition_pattern)
    blocks = [re.sub(rf"(?m)^{indent}", "", code) for indent, code in FENCED_BLOCK.findall(answer)] or [
        answer
    ]
    # A model may first quote the question, so the last block that defines the function counts.
    code = next((block for block in reversed(blocks) if definition_pattern.search(block)), None)
    if problem.language == "python":
        main_block = blocks[0] if code is None else code
        other_blocks = [block for block in blocks if block is not main_block]
        return _build_python_program(problem, main_block, other_blocks, has_definition=code is not None)
    if code is None:
        body = blocks[0] + "\n}" * problem.stop.braces
        return problem.prompt + body[: problem.stop.find_end(body)]
    is_fenced = "```" in answer
    if not is_fenced and "}" in code:
        code = code[: code.rfind("}") + 1]
    header = "".join(HEADER_LINE.findall(problem.prompt) + HEADER_LINE.findall(code))
    return header + _adapt_brace_code(problem, HEADER_LINE.sub("", code), definition_pattern, is_fenced)


def _compile_definition_pattern(problem: Problem) -> re.Pattern[str]:
    name = re.escape(problem.entry_point)
    if problem.language == "python":
        return re.compile(rf"\bdef {name}\s*\(")
    return re.compile(rf"\b{name}\s*(?:\([^;{{]*\)[\w\s,]*\{{|=[^=])")


def _restore_opening_fence(answer: str, definition_pattern: re.Pattern[str]) -> str:
    """Add the opening fence of an `answer` that continues the question's code block and closes it."""
    fences = list(FENCE_LINE.finditer(answer))
    if len(fences) % 2 == 0 or fences[0].group(1).strip():
        return answer
    head = answer[: fences[0].start()]
    return f"```\n{answer}" if definition_pattern.search(head) or BODY_START.match(head) else answer


def _build_python_program(problem: Problem, code: str, other_blocks: list[str], has_definition: bool) -> str:
    if has_definition:
        code_start = PYTHON_START.search(code) if parse_code(textwrap.dedent(code)) is None else None
        code = textwrap.dedent(code[code_start.start() :] if code_start else code)
    elif not code.lstrip("\n").startswith((" ", "\t")):
        code = textwrap.indent(code, "    ")
    lines = code.splitlines(keepends=True)
    parsed_prefix = "" if has_definition else problem.prompt
    # With a definition, the prompt stays for its imports and helpers, and its stub is overridden.
    verbatim_prefix = problem.prompt if has_definition else ""
    # Trailing prose is truncated. Indented lines are code, so an error in them is the model's.
    truncation_points = [index for index, line in enumerate(lines) if index > 0 and line[:1].strip()]
    for end in [len(lines), *reversed(truncation_points[:MAX_TRUNCATION_POINTS])]:
        if tree := parse_code(parsed_prefix + "".join(lines[:end])):
            statements = drop_usage(tree.body, problem.entry_point)
            helpers = find_helpers(statements, problem.prompt, other_blocks, problem.entry_point)
            return f"{verbatim_prefix}\n" + "\n".join(map(ast.unparse, [*helpers, *statements]))
    return f"{problem.prompt}\n{code}"


def _adapt_brace_code(
    problem: Problem, code: str, definition_pattern: re.Pattern[str], is_fenced: bool
) -> str:
    """Make Java, JavaScript or C++ `code` compatible with the entry point and class names of the tests."""
    definition = definition_pattern.search(code)
    definition_offset = definition.start() if definition else 0
    preceding_code = code[:definition_offset]
    classes = list(re.finditer(r"(?m)^(?:public |final )*class (\w+)[^{]*\{", preceding_code))
    if not is_fenced:
        code_offset = classes[0].start() if classes else preceding_code.rfind("\n") + 1
        code = code[code_offset:]
    if problem.language == "cpp":
        return re.sub(r"\bint main\s*\(", "int example(", code)
    if problem.language == "javascript":
        return re.sub(r"(?m)^(?:console\.|module\.exports).*;?$|^export (?:default )?", "", code)
    expected_class_name = re.findall(r"class (\w+)", problem.prompt)[0]
    is_inside_class = bool(classes) and not find_closing_brace(preceding_code[classes[-1].end() :], 1)
    if not is_inside_class:
        return f"class {expected_class_name} {{\n{code}\n}}"
    code = re.sub(r"(?m)^public (?=(final )?class)", "", code)
    code = re.sub(rf"\b{classes[-1].group(1)}\b", expected_class_name, code)
    return re.sub(r"\bclass Main\b", "class Example", code)
