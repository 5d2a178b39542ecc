"""A task type that is defined here, and added with one registry entry, works with every command."""

import contextlib
import json
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from codeprivacy import (
    BenchError,
    Result,
    catalogue,
    compare,
    leaderboard,
    new,
    ranks,
    report,
    run,
    submit,
    sweep,
    verify,
)
from codeprivacy.cli.app import app
from codeprivacy.results.board_view import BoardView, MetricColumn
from codeprivacy.results.bootstrap import bootstrap_metrics, estimate_interval
from codeprivacy.results.records import describe_environment
from codeprivacy.results.tables import Table
from codeprivacy.runner.registry import TASK_TYPES
from codeprivacy.tasks import task_files
from codeprivacy.tasks.base import RankingMetric, Task
from codeprivacy.tasks.method import Method, split_signature
from codeprivacy.tasks.method_loader import find_methods, get_method_parameters
from codeprivacy.tasks.outcomes import iter_method_results
from codeprivacy.tasks.settings import resolve_settings
from fixtures.submissions import edit_record, get_refusal_reason, get_status

TASK_TOML = 'kind = "parity"\nversion = 1\nsummary = "Is the integer odd?"\nexample_count = 40\n'
METHOD_TEMPLATE = """\
from parity_plugin import classifier

@classifier("{name}")
def method(value, *, modulus: int = 2):
    return value % modulus == 1
"""


@dataclass(frozen=True)
class Classifier(Method):
    # A package without any classifier.
    builtin_package = "codeprivacy.runner"


def classifier(name):
    def register(function):
        _, settings = split_signature(name, function, "(value)")
        return Classifier(name, function, settings)

    return register


@dataclass(frozen=True)
class ParityTask(Task):
    """Methods predict whether each integer below `example_count` is odd."""

    title = "Parity"
    method_decorator = "classifier"

    example_count: int

    def validate_config(self, config):
        self._resolve_methods(config)

    def iter_results(self, config):
        methods, failures = self._resolve_methods(config)
        yield from failures
        yield from iter_method_results(partial(self._run_method, config), methods, config.seeds)

    def describe(self):
        return {"methods": [], "settings": {"example_count": self.example_count}, "choices": {}}

    def render_method_template(self, method_name):
        return METHOD_TEMPLATE.format(name=method_name)

    def recompute_result(self, stored, _submission):
        return self._attach_predictions(stored, stored.examples["predicted_odd"])

    @classmethod
    def matches_result(cls, result):
        return "predicted_odd" in result.examples

    @classmethod
    def compute_metrics(cls, result):
        is_odd = np.array(result.examples["id"]) % 2 == 1
        is_correct = is_odd == np.array(result.examples["predicted_odd"])
        resamples = bootstrap_metrics(is_odd, lambda weights: {"accuracy": weights @ is_correct / result.n})
        return resamples, {"accuracy": estimate_interval(resamples["accuracy"])}

    @classmethod
    def get_ranking_metric(cls, _result):
        return RankingMetric("accuracy")

    @classmethod
    def get_flag_descriptions(cls, _result):
        return {}

    @classmethod
    def build_tables(cls, results):
        rows = [[result.method, result.metrics["accuracy"]] for result in results]
        return [Table(header=["Classifier", "Parity accuracy"], rows=rows)]

    @classmethod
    def build_report(cls, results):
        return cls.build_tables(results)

    @classmethod
    def get_board_view(cls):
        return BoardView(
            question="Which integers are odd?",
            introduction="Each method classifies the same integers.",
            unit="integers",
            columns=[MetricColumn("accuracy", "Accuracy", "The fraction of correct predictions.")],
            extract_plot_data=lambda _result: None,
            build_plots=lambda _rows: [],
        )

    def _resolve_methods(self, config):
        methods, failures = find_methods(config.methods, Classifier)
        settings = resolve_settings(get_method_parameters(methods, {}), config.settings)
        return list(zip(methods, settings, strict=True)), failures

    def _run_method(self, config, method, settings, seed):
        result = Result(
            task=self.name,
            task_version=self.version,
            track=config.track,
            split="test",
            split_id="integers",
            model="none",
            model_revision="1",
            method=method.name,
            method_code=method.code,
            settings=settings,
            seed=seed,
            n=self.example_count,
            flags=[],
            metrics={},
            cost={"seconds": 1.0},
            counts={},
            environment=describe_environment(),
            details={},
            examples={},
        )
        predictions = [method(value, **settings) for value in range(self.example_count)]
        return self._attach_predictions(result, predictions)

    def _attach_predictions(self, result, predictions):
        examples = {"id": list(range(self.example_count)), "predicted_odd": predictions}
        result = replace(result, examples=examples, details={})
        _, estimates = self.compute_metrics(result)
        return replace(result, metrics=estimates)


@pytest.fixture(scope="module", autouse=True)
def registered_task_type():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TASK_TYPES, "parity", ParityTask)
        # Lets a submission's method.py import the decorator.
        patch.setitem(sys.modules, "parity_plugin", sys.modules[__name__])
        yield


@pytest.fixture(autouse=True)
def submission_directory(tmp_path):
    """A new submission for the task, which is in ./tasks."""
    (tmp_path / "tasks" / "parity").mkdir(parents=True)
    (tmp_path / "tasks" / "parity" / "task.toml").write_text(TASK_TOML)
    with contextlib.chdir(tmp_path):
        return new("modulo", "parity").resolve()


def test_run_scores_method_template(submission_directory):
    [result] = run("parity", [submission_directory])
    assert result.metrics["accuracy"].value == 1


def test_run_refuses_unsupported_track(submission_directory):
    with pytest.raises(BenchError, match='parity has the track "controlled" only'):
        run("parity", [submission_directory], track="paper")


def test_command_line_prints_task_tables(submission_directory, capsys):
    app(["run", "--task", "parity", "--method", str(submission_directory)], standalone_mode=False)
    assert "Parity accuracy" in capsys.readouterr().out


def test_sweep_results_are_ranked(submission_directory):
    results = sweep("parity", [submission_directory], vary={"modulus": "1,2"})
    assert ranks(results) == [2, 1]


def test_compare_uses_ranking_metric(submission_directory):
    perfect, always_even = sweep("parity", [submission_directory], vary={"modulus": "2,1"})
    assert compare(perfect, always_even).difference.value == 0.5


def test_catalogue_describes_task(tmp_path, monkeypatch):
    monkeypatch.setattr(task_files, "TASKS_DIRECTORY", tmp_path / "tasks")
    [description] = catalogue()["tasks"]
    assert description == {
        "name": "parity",
        "version": 1,
        "summary": "Is the integer odd?",
        "methods": [],
        "settings": {"example_count": 40},
        "choices": {},
    }


def test_submission_verifies(submission_directory):
    submit(submission_directory)
    assert get_status(submission_directory) == "self-reported"


def test_rerun_reproduces_submission(submission_directory):
    submit(submission_directory)
    [verification] = verify(submission_directory, rerun=True)
    assert "the rerun gave 1.000" in verification.reason


def test_edited_metric_is_refused(submission_directory):
    submit(submission_directory)
    record_path = submission_directory / "results" / "parity.json.gz"
    edit_record(record_path, lambda row: row["metrics"]["accuracy"].update(value=0.9))
    assert "it states accuracy = 0.900" in get_refusal_reason(submission_directory)


def test_report_has_task_section(submission_directory):
    run("parity", [submission_directory])
    assert "Parity accuracy" in report("runs").read_text()


def test_leaderboard_has_task_board(submission_directory, tmp_path):
    submit(submission_directory)
    leaderboard("site")
    [row] = json.loads((tmp_path / "site" / "parity" / "parity.json").read_text())
    assert row["entry"] == "modulo"
    assert row["status"] == "self-reported"
