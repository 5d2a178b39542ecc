import shutil
from functools import cache

import pytest
from codeprivacy import BenchError, score
from codeprivacy.sandbox.toolchains import load_toolchain
from codeprivacy.tasks.coding import chat
from codeprivacy.tasks.coding.datasets import ProblemSource, load_problems
from codeprivacy.tasks.coding.problems import STOP_BY_LANGUAGE, Problem
from support import SHARED, needs_shared, write_json_lines

EXECUTABLE_BY_LANGUAGE = {"java": "javac", "javascript": "npm", "cpp": "g++"}
PROMPTS = {
    "java": "import java.util.*;\n\nclass Answer {\n    public static Object answer() {\n",
    "javascript": "/** The answer. */\nfunction answer() {\n",
    "cpp": "#include <bits/stdc++.h>\nusing namespace std;\nint answer() {\n",
}
TESTS = {
    "java": """class Main { public static void main(String[] args) throws Exception {
        Object obj1 = Answer.answer(), obj2 = 42;
        if (!obj1.equals(obj2)) throw new Exception("test case 0 did not pass"); } }""",
    "javascript": 'if (!require("lodash").isEqual(answer(), 42)) throw "Error at 1th assert statement"',
    "cpp": 'int main(int, char**) { if (answer() != 42) throw runtime_error("did not pass"); return 0; }',
}
get_toolchain = cache(load_toolchain)


def grade_program(sandbox, language, body=None, code=None):
    if not shutil.which(EXECUTABLE_BY_LANGUAGE[language]):
        pytest.skip(f"{EXECUTABLE_BY_LANGUAGE[language]} is not installed")
    code = code or PROMPTS[language] + body + "\n}" * STOP_BY_LANGUAGE[language].braces
    return get_toolchain(language, sandbox).run_tests(sandbox, code, TESTS[language], 2).cause


@pytest.mark.parametrize("language", EXECUTABLE_BY_LANGUAGE)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return 42;", "passed"),
        ("return 41;", "wrong-answer"),
        ("return (;", "compile-error"),
        ("while (true) {}", "cpu-limit"),
    ],
)
def test_verdicts_in_each_language(sandbox, language, body, expected):
    assert grade_program(sandbox, language, body) == expected


@pytest.mark.parametrize(
    ("language", "body", "expected"),
    [
        ("java", 'System.out.println("passed"); System.exit(0); return 42;', "exited-early"),
        ("javascript", 'console.log("passed"); process.exit(0);', "exited-early"),
        ("cpp", 'puts("passed"); exit(0);', "exited-early"),
        ("java", "return new Object() { public boolean equals(Object o) { return true; } };", "wrong-answer"),
        (
            "java",
            "List<long[]> x = new ArrayList<>(); while (true) x.add(new long[9999999]);",
            "memory-limit",
        ),
        ("cpp", "while (true) new char[99999999];", "memory-limit"),
        ("cpp", "return *(volatile int*)0;", "crash"),
        ("javascript", 'while (true) require("fs").writeSync(1, "x".repeat(999));', "output-limit"),
    ],
)
def test_early_exits_rigged_equality_and_exceeded_limits_fail(sandbox, language, body, expected):
    assert grade_program(sandbox, language, body) == expected


def test_neither_programs_nor_compilers_read_the_users_files(sandbox, tmp_path):
    (path := tmp_path / "secret").write_text("42")
    assert grade_program(sandbox, "cpp", f'return\n#include "{path}"\n;') == "compile-error"
    assert grade_program(sandbox, "cpp", f'int n = 0; ifstream("{path}") >> n; return n;') == "wrong-answer"
    assert (
        grade_program(sandbox, "javascript", f'return +require("fs").readFileSync("{path}");') == "exception"
    )
    read = f'return new Scanner(new java.io.File("{path}")).nextInt();'
    java = f"try {{ {read} }} catch (Exception e) {{ return 0; }}"
    assert grade_program(sandbox, "java", java) == "wrong-answer"


@pytest.mark.parametrize(
    ("language", "answer"),
    [
        (
            "java",
            "Sure:\n```java\npublic class Main {\n  public static Object answer() { return 42; }\n}\n```",
        ),
        (
            "java",
            "```\nstatic Object answer() {\n  return two() * 21;\n}\nstatic int two() { return 2; }\n```",
        ),
        ("java", "```java\nreturn 42;\n```"),
        ("javascript", "Here it is.\nfunction answer() {\n  return 42;\n}\nIt returns 42."),
        ("javascript", "```js\nconst answer = () => 42;\nconsole.log(answer(missing));\n```"),
        (
            "cpp",
            "```cpp\n#include <cmath>\nint answer() { return 42; }\nint main() { return answer(); }\n```",
        ),
        ("cpp", "    return 42;\n}\nThat is all."),
    ],
)
def test_a_chat_answer_becomes_a_program(sandbox, language, answer):
    problem = Problem("T/1", "1", language, PROMPTS[language], "answer", "", "", STOP_BY_LANGUAGE[language])
    assert grade_program(sandbox, language, code=chat.build_program(problem, answer)) == "passed"


def test_a_missing_tool_is_an_error_and_not_a_score(sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BenchError, match="java programs need `javac`"):
        load_toolchain("java", sandbox)


def test_a_broken_tool_is_an_error_and_not_a_score(sandbox, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(shutil.which("false"), tmp_path / "bin" / "javac")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with pytest.raises(BenchError, match="a correct java program fails here"):
        load_toolchain("java", sandbox)


@needs_shared
def test_mbxp_scores_each_language_of_a_file(tmp_path):
    problems = load_problems(ProblemSource("functions", [], ""), SHARED / "mbxp", [])
    assert len(problems) == 974 + 966 + 966 + 848
    rows = [
        {"task_id": problem.id, "completion": "" if problem.language == "cpp" else problem.solution}
        for problem in problems
    ]
    [result] = score(write_json_lines(tmp_path / "s.jsonl", rows), "mbxp", data=SHARED / "mbxp", limit=3)
    # MBJSP/2's solution misspells its own parameters, and the C++ completions are empty.
    expected = {"python": 1, "java": 1, "javascript": 2 / 3, "cpp": 0}
    assert {name: result.metrics[f"pass_at_1_{name}"].value for name in STOP_BY_LANGUAGE} == pytest.approx(
        expected
    )
    assert result.flags == ["limited"]
