"""A method's name and access level are read from its source."""

import pytest
from codeprivacy.runner.registry import TASK_TYPES
from codeprivacy.submissions.method_source import find_builtin_sources, read_signature
from codeprivacy.submissions.submission import Submission


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [("Weights", "weights"), ("'codeprivacy.TextOutput'", "text"), ("None", "text"), ("Alias", None)],
)
def test_access_level_is_parsed_from_model_annotation(tmp_path, annotation, expected):
    directory = tmp_path / "entry"
    directory.mkdir()
    (directory / "submission.toml").write_text('name = "Entry"\ntasks = ["cmi-generative"]')
    (directory / "method.py").write_text(
        f'@attack("x")\ndef score(model: {annotation}, context, queries): ...'
    )
    submission = Submission.read(directory)
    task = submission.load_task("cmi-generative")
    assert task.get_required_access(read_signature(submission).model_annotation) == expected


def test_source_is_found_for_each_builtin_method():
    expected = {name for task_type in TASK_TYPES.values() for name in task_type.list_builtin_methods()}
    assert find_builtin_sources().keys() == expected
