"""LiveBench's grading rules."""

import base64
import json
import pickle
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from codeprivacy import BenchError, score
from support import SHARED, needs_shared, write_json_lines

HALVING_SCRIPT = "if __name__ == '__main__':\n    print(int(input()) / 2, '')\n    print('ok')\n    exit()"
SIGNATURE = "class Solution:\n    def both(self, a: List[int], b):"
BODY = "        return reduce(add, a), pow(b, 2, 5)"
FUNCTION_CASES = [("[1, 2]\n3", "[3, 4]")]


def grade_answer(directory, answer, cases, function_name=None, private_cases="[]", partial_solution=""):
    question = {
        "question_id": "q",
        "task": "LCB_generation",
        "turns": ["Solve it."],
        "public_test_cases": json.dumps(
            [{"input": case_input, "output": output} for case_input, output in cases]
        ),
        "private_test_cases": private_cases,
        "original_json": {"metadata": json.dumps({"func_name": function_name})},
        "partial_solution": partial_solution,
    }
    pq.write_table(pa.Table.from_pylist([question]), directory / "q.parquet")
    samples = write_json_lines(
        directory / "s.jsonl", [{"task_id": "q", "completion": f"So:\n```python\n{answer}\n```\nDone."}]
    )
    return score(samples, "livebench", data=directory / "q.parquet")[0].examples["verdict"][0]


def compress_cases(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


@pytest.mark.parametrize(("second_output", "expected"), [("2\nok", "passed"), ("2.01\nok", "wrong-answer")])
def test_output_is_compared_by_lines_and_numbers_as_decimals(tmp_path, second_output, expected):
    assert grade_answer(tmp_path, HALVING_SCRIPT, [("3\n", "1.50\nok\n"), ("4", second_output)]) == expected


@pytest.mark.parametrize("answer", [BODY, f"{SIGNATURE}\n{BODY}"], ids=["remainder", "whole"])
def test_function_is_called_and_its_tuple_equals_a_list(tmp_path, answer):
    assert grade_answer(tmp_path, answer, FUNCTION_CASES, "both", partial_solution=SIGNATURE) == "passed"


def test_private_cases_are_graded(tmp_path):
    private_cases = compress_cases(json.dumps([{"input": "[1]\n1", "output": "[0, 0]"}]))
    assert grade_answer(tmp_path, BODY, FUNCTION_CASES, "both", private_cases, SIGNATURE) == "wrong-answer"


def test_livebench_refuses_a_pickle_that_names_a_class(tmp_path):
    with pytest.raises(BenchError, match="may hold text only"):
        grade_answer(tmp_path, "pass", [], private_cases=compress_cases(range(3)))


@needs_shared
def test_published_solutions_pass_whole_or_as_remainders(tmp_path):
    data = SHARED / "livebench" / "coding_completion_first2.jsonl"
    rows = [
        {"task_id": question["question_id"], "completion": f"```python\n{question[key]}\n```"}
        for question in map(json.loads, data.read_text().splitlines())
        for key in ("solution", "remainder")
    ]
    assert (
        score(write_json_lines(tmp_path / "s.jsonl", rows), "livebench", data=data)[0].counts["passed"] == 4
    )
