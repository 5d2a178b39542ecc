"""Settings and TOML values are validated against their annotations."""

import inspect
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Optional

import pytest
from codeprivacy import BenchError
from codeprivacy.core.validation import ModelName, Positive, read_toml, validate_value
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.method import split_signature
from codeprivacy.tasks.settings import resolve_settings

type Count = int | None


def parse_setting(annotation, value):
    parameter = inspect.Parameter("x", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    return resolve_settings([("m", {"x": parameter})], {"x": value})[0]["x"]


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (int | None, "7", 7),
        (int | None, "None", None),
        (Count, "null", None),
        (str | None, "007", "007"),
        (str | None, "True", "True"),
        (str | None, "1e3", "1e3"),
        (int | str, "7", 7),
        (int | str, "007", "007"),
        (float | None, "2", 2.0),
        (float | Literal["auto"], "AUTO", "auto"),
        (Literal["none", "l2"] | None, "none", "none"),
        (Literal["1", "2"], "1", "1"),
        (Literal[4, 8], "8", 8),
        (Literal["Adam"], "adam", "Adam"),
        (bool | None, "False", False),
        (tuple[int, ...] | None, "4+8", (4, 8)),
        (int | tuple[int, ...], "4", 4),
        (tuple[str, ...], "007, true", ("007", "true")),
        (tuple[int, str], "1,02", (1, "02")),
        (list[str], '["a,b", "c"]', ["a,b", "c"]),
        (dict[str, int], '{"Key": 1}', {"Key": 1}),
        (ModelName, "007", "007"),
        (inspect.Parameter.empty, "3", 3),
        (Any, "text", "text"),
    ],
)
def test_setting_text_is_parsed_as_its_annotation(annotation, text, expected):
    assert repr(parse_setting(annotation, text)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value", "expected_message"),
    [
        (int | None, "abc", "x must be a whole number, not 'abc'"),
        (Count, "1.5", "x must be a whole number, not 1.5"),
        (int, True, "x must be a whole number, not True"),
        (float, True, "x must be a number, not True"),
        (float | None, "nan", "x must be a number, not nan"),
        (str | None, 7, "x must be text, not 7"),
        (bool | None, "maybe", "x must be true or false, not 'maybe'"),
        (Positive[int] | None, "0", "x must be above 0, not 0"),
        (Positive[int | None], "-1", "x must be above 0, not -1"),
        (int | Literal["auto"], "abc", "x must be a whole number or 'auto', not 'abc'"),
        (Literal["mean", "max"] | None, "meen", 'Did you mean "mean"'),
        (tuple[int, int], "1", "x has too few values"),
        (tuple[int, int], "1,2,3", "at most 2 items"),
        (tuple[int, ...] | None, "1,b", "each of the setting x must be a whole number, not 'b'"),
    ],
)
def test_invalid_setting_is_refused_by_name(annotation, value, expected_message):
    with pytest.raises(BenchError, match=expected_message):
        parse_setting(annotation, value)


def test_string_annotations_are_resolved():
    def method(target, *, label: "str | None" = None, size: Optional["int"] = None):
        pass

    methods = [("m", split_signature("m", method, "(target)")[1])]
    assert resolve_settings(methods, {"label": "007", "size": "007"}) == [{"label": "007", "size": 7}]


@dataclass(frozen=True)
class Stage:
    rate: Positive[float]


@dataclass(frozen=True)
class Plan:
    data: Path
    stages: list[Stage] = field(default_factory=list)
    authors: list[str] = field(default_factory=list)


def test_toml_builds_nested_dataclasses_with_relative_paths(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text('Data = "rows"\nauthors = "Ada"\n[[stages]]\nrate = 1')
    assert read_toml(Plan, path) == Plan(tmp_path.resolve() / "rows", [Stage(1.0)], ["Ada"])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", 'the key "data" is missing'),
        ('date = "x"', 'Did you mean "data"'),
        ("data = 1", "data must be a path, not 1"),
        ('data = "..\\tasks"', "data has a backslash"),
        ('data = "x"\n[[stages]]\nrate = 0', "stages.rate must be above 0"),
    ],
)
def test_invalid_toml_is_refused_by_key(tmp_path, text, expected_message):
    path = tmp_path / "plan.toml"
    path.write_text(text)
    with pytest.raises(BenchError, match=expected_message):
        read_toml(Plan, path)


def test_arbitrary_class_is_checked_by_instance():
    assert validate_value("span", range(2), range) == range(2)


def test_command_line_import_does_not_load_pydantic():
    code = "import sys, codeprivacy.cli.app, codeprivacy.core.validation; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("task_name", ["cmi-graybox", "unlearn-pii"])
def test_settings_read_from_source_equal_those_of_the_imported_methods(task_name):
    task = load_task(task_name)
    for name, method in task.list_builtin_methods().items():
        assert task.list_builtin_setting_keys(name) == list(method.settings), name
