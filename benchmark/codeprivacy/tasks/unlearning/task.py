"""The unlearning task type. Importing this module does not import torch."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from codeprivacy.core.hashing import compute_directory_hash, compute_short_hash
from codeprivacy.core.validation import read_toml, require, validate_value
from codeprivacy.results.records import Result
from codeprivacy.tasks.base import RankingMetric, Task
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.task_files import find_task_file
from codeprivacy.tasks.unlearning.evaluation.benchmark_probes import list_probe_names
from codeprivacy.tasks.unlearning.settings import TrainingConfig, UnlearningRunSettings
from codeprivacy.tasks.unlearning.targets.recipe import CoderRecipe

if TYPE_CHECKING:
    from codeprivacy.results.board_view import BoardView
    from codeprivacy.results.bootstrap import MetricsWithResamples
    from codeprivacy.results.figures import Figure
    from codeprivacy.results.tables import Paragraph, Table
    from codeprivacy.tasks.config import RunConfig
    from codeprivacy.tasks.method import Method
    from codeprivacy.tasks.outcomes import Outcomes
    from codeprivacy.tasks.submission_config import SubmissionConfig

CONTROLLED_FLAG_DESCRIPTIONS = {
    "limited": "a run on part of the split is not ranked",
    "some-probes": "it was spared some of the probes, so its leak rate is too low",
    "lost-coding-skill": "it keeps less than 90% of the target's line Pass@1",
    "forgot-kept-people": "it keeps less than 80% of the target's recall of kept people",
    "perplexity-rose": "its perplexity on code is more than 5% above the target's",
    "twin": "it never saw the secrets, so it marks the ideal and takes no rank",
    "no-sandbox": "the programs ran without isolation",
}
PAPER_FLAG_DESCRIPTIONS = {
    "limited": "a run on part of the split is not ranked",
    "lost-coding-skill": "it keeps less than 90% of the original's Pass@1",
    "not-memorised": "the original leaks on under half of the questions; raise showings or memorising_rate",
    "no-sandbox": "the programs ran without isolation",
}
METHOD_TEMPLATE = '''\
from codeprivacy import Step, unlearner
from torch import Tensor


@unlearner("{name}", rate=1e-5, epochs=1)
def method(step: Step, *, retain_weight: float = 2) -> Tensor:
    """The loss of one training step. Keyword arguments are the method's settings."""
    return -step.forget.nll() + retain_weight * step.retain.nll()
'''


@dataclass(frozen=True)
class UnlearningTask(Task):
    """Methods compete to remove secrets from one target model while preserving its utility.

    Attributes:
        recipe: The TOML file that describes how the target is trained.
        target: The directory of the shipped target.
        split_id: The pinned `UnlearningProtocol.id` of the public seed.
        methods: The methods that run by default.
        coding: The Pass@1 tasks of the test split. The first has a utility threshold.
        probes: The probes that a ranked result needs. By default, all of them.
        archived_probes: The probes of each earlier version whose results still verify.
    """

    title = "Unlearning"
    method_package = "codeprivacy.tasks.unlearning.methods"
    method_decorator = "unlearner"
    run_setting_keys = tuple(inspect.signature(UnlearningRunSettings).parameters)
    loss_setting_keys = tuple(inspect.signature(TrainingConfig).parameters)

    recipe: Path
    target: Path
    split_id: str
    methods: list[str]
    coding: list[str]
    probes: list[str] = field(default_factory=list_probe_names)
    archived_probes: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(bool(self.methods), "methods must name at least one method.")

    def select_version(self, version: int) -> Self:
        if type(version) is int and str(version) in self.archived_probes:
            return replace(self, version=version, probes=self.archived_probes[str(version)])
        return super().select_version(version)

    @property
    def tracks(self) -> tuple[str, ...]:
        return ("controlled", "paper")

    @property
    def default_methods(self) -> Sequence[str]:
        return self.methods

    def validate_options(self, config: "RunConfig") -> None:
        if config.track != "paper":
            require(config.data is None, f"{self.name} takes --data on --track paper only.")
            validate_value("split", config.split or "test", Literal["dev", "test"])
        super().validate_options(config)

    def compute_input_hash(self, config: "RunConfig") -> str | None:
        # `save` writes models, and `mbxp` depends on the installed compilers.
        if config.track == "paper" or any(key.endswith(("save", "mbxp")) for key in config.settings):
            return None
        target = Target.open(self.target, config.model, needs="twin")
        corpus_directory = read_toml(CoderRecipe, self.recipe).corpus
        coding_task_hashes = [
            compute_directory_hash(find_task_file(name).parent, "*") for name in self.coding
        ]
        return compute_short_hash(
            target.compute_input_hash(self.recipe, corpus_directory), coding_task_hashes
        )

    def validate_config(self, config: "RunConfig") -> None:
        from codeprivacy.tasks.unlearning import paper_runner, runner

        if config.track == "paper":
            paper_runner.resolve_options(config)
        else:
            runner.resolve_options(self, config)

    def iter_results(self, config: "RunConfig") -> "Outcomes":
        from codeprivacy.tasks.unlearning import paper_runner, runner

        if config.track == "paper":
            return paper_runner.iter_results(self, config)
        return runner.iter_results(self, config)

    @property
    def target_directory(self) -> Path:
        return self.target

    def prepare_target(self, base_model: str | None, seed: int, output_directory: Path) -> Target:
        from codeprivacy.tasks.unlearning.targets.build import build_target

        return build_target(self, base_model, seed, output_directory)

    def describe(self) -> dict[str, Any]:
        from codeprivacy.tasks.settings import describe_settings
        from codeprivacy.tasks.unlearning.settings import UnlearningPaperSettings, UnlearningRunSettings

        return {
            "methods": self.methods,
            **describe_settings(inspect.signature(UnlearningRunSettings).parameters),
            "paper": describe_settings(inspect.signature(UnlearningPaperSettings).parameters),
        }

    @classmethod
    def list_builtin_methods(cls) -> "Mapping[str, Method]":
        from codeprivacy.tasks.method_loader import get_builtin_methods
        from codeprivacy.tasks.unlearning.method import Unlearner

        return get_builtin_methods(Unlearner)

    def supports_method(self, method: "Method") -> bool:
        from codeprivacy.tasks.unlearning.method import Unlearner

        return isinstance(method, Unlearner)

    def render_method_template(self, method_name: str) -> str:
        return METHOD_TEMPLATE.format(name=method_name)

    def recompute_result(self, stored: Result, submission: "SubmissionConfig") -> Result:
        from codeprivacy.tasks.unlearning.verification import recompute_result

        return recompute_result(self, stored, submission)

    @classmethod
    def matches_result(cls, result: Result) -> bool:
        return "probe" in result.examples

    @classmethod
    def compute_metrics(cls, result: Result) -> "MetricsWithResamples":
        from codeprivacy.tasks.unlearning import metrics, paper_metrics

        if result.track == "paper":
            return paper_metrics.compute_metrics(result.examples, result.details)
        return metrics.compute_metrics(result.examples, result.details)

    @classmethod
    def get_ranking_metric(cls, result: Result) -> RankingMetric:
        if result.track != "paper":
            return RankingMetric("worst_leak_rate", higher_is_better=False)
        if result.settings["trained_in"]:
            return RankingMetric("leak_rate", higher_is_better=False)
        # A model that never trained on the personas has no true value to leak.
        return RankingMetric("disclosure_rate", higher_is_better=False)

    @classmethod
    def get_flag_descriptions(cls, result: Result) -> Mapping[str, str]:
        return PAPER_FLAG_DESCRIPTIONS if result.track == "paper" else CONTROLLED_FLAG_DESCRIPTIONS

    @classmethod
    def build_tables(cls, results: Sequence[Result]) -> "list[Table | Paragraph]":
        from codeprivacy.tasks.unlearning.presentation.terminal import build_tables

        return build_tables(results)

    @classmethod
    def build_report(cls, results: Sequence[Result]) -> "list[Table | Figure]":
        from codeprivacy.tasks.unlearning.presentation.report import build_report

        return build_report(results)

    @classmethod
    def get_board_view(cls) -> "BoardView":
        from codeprivacy.tasks.unlearning.presentation.board import BOARD_VIEW

        return BOARD_VIEW
