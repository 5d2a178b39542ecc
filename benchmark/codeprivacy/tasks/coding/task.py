"""The coding task type, which measures a model's Pass@k. Importing this module does not import torch."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.validation import Positive, read_toml, require
from codeprivacy.data.downloads import DownloadSource
from codeprivacy.models.model_files import validate_model_path
from codeprivacy.results.records import Result
from codeprivacy.tasks.base import RankingMetric, Task
from codeprivacy.tasks.coding import metrics
from codeprivacy.tasks.coding.datasets import ProblemFormat
from codeprivacy.tasks.coding.settings import GenerationSettings, ScoringSettings
from codeprivacy.tasks.settings import describe_settings, resolve_fields
from codeprivacy.tasks.task_files import find_task_file

if TYPE_CHECKING:
    from codeprivacy.results.board_view import BoardView
    from codeprivacy.results.bootstrap import MetricsWithResamples
    from codeprivacy.results.figures import Figure
    from codeprivacy.results.tables import Paragraph, Table
    from codeprivacy.tasks.coding.runner import CodingRunner
    from codeprivacy.tasks.config import RunConfig
    from codeprivacy.tasks.outcomes import Outcomes
    from codeprivacy.tasks.submission_config import SubmissionConfig

NO_FILE = Path()
FLAG_DESCRIPTIONS = {
    "limited": "only some of the problems were asked",
    "other-data": "the problems are not the task's pinned ones",
    "prompt-too-long": "some prompts don't fit the model's context, and count as failures",
    "no-sandbox": "the programs ran without isolation",
}


@dataclass(frozen=True)
class CodingTask(Task):
    """A set of programming problems with tests.

    Attributes:
        format: How the problems are read and graded.
        max_new_tokens: The default token limit of a completion.
        cpu_seconds: The default CPU time limit of a program, or of a case if `format` has cases.
        prompt: The default prompt style.
        problems: A local file of problems. It takes precedence over `package_file` and `sources`.
        package_file: A file of problems in an installed package, as `PACKAGE/PATH`.
        sources: Pinned downloads of the problems.
        problems_id: The expected `compute_problems_id` of each language's problems.
    """

    title: ClassVar[str] = "Code generation"
    evaluates_models: ClassVar[bool] = True
    machine_dependent_columns: ClassVar[tuple[str, ...]] = ("verdict", "detail")

    format: ProblemFormat
    max_new_tokens: Positive[int]
    cpu_seconds: Positive[int]
    prompt: Literal["base", "chat"] = "base"
    problems: Path = NO_FILE
    package_file: str = ""
    sources: list[DownloadSource] = field(default_factory=list)
    problems_id: dict[str, str] = field(default_factory=dict)

    def resolve_generation_settings(self, overrides: Mapping[str, Any]) -> GenerationSettings:
        """Return the task's default settings for generating samples, with `overrides` applied."""
        return self._resolve_settings(GenerationSettings, overrides, max_new_tokens=self.max_new_tokens)

    def resolve_scoring_settings(
        self, overrides: Mapping[str, Any], languages: tuple[str, ...]
    ) -> ScoringSettings:
        """Return the task's default settings for grading `languages`, with `overrides` applied."""
        return self._resolve_settings(ScoringSettings, overrides, languages=languages)

    def validate_config(self, config: "RunConfig") -> None:
        require(
            bool(config.model) and not config.methods,
            f"{self.name} measures a model, so it takes --model ID and no --method.",
        )
        require(
            config.split in (None, "test"),
            f"{self.name} is published whole, as a test split, and has no split {config.split!r}. "
            "Try --limit N.",
        )
        settings = self.resolve_generation_settings(config.settings)
        require(
            settings.temperature != 0 or settings.n == len(config.seeds) == 1,
            "greedy samples are identical, so n and seeds must be 1. For several, add --set temperature=0.8.",
        )
        runtime = config.runtime
        require(
            config.url is None
            or (runtime.engine, runtime.precision, settings.tensor_parallel) == ("auto", "auto", 1),
            "the server at --url runs the model, so --engine, --precision and tensor_parallel don't apply.",
        )
        if config.url is None:
            validate_model_path(str(config.model))

    def compute_input_hash(self, config: "RunConfig") -> str | None:
        from codeprivacy.models.checkpoints import Checkpoint

        # A server's model has no hash, and `data` may be a pipe, which can be read only once.
        if config.url or config.data:
            return None
        self.validate_config(config)
        settings = self.resolve_generation_settings(config.settings)
        problems = self._create_runner(config).select_problems(settings.languages).loaded
        # The other languages depend on the installed compilers.
        if any(problem.language != "python" for problem in problems):
            return None
        return compute_short_hash(Checkpoint.find(str(config.model)).revision, repr(problems))

    def can_reuse_result(self, result: Result) -> bool:
        from codeprivacy.sandbox.jobs import ProgramVerdict
        from codeprivacy.tasks.coding.grader import is_transient

        verdicts = map(ProgramVerdict, result.examples["verdict"], result.examples["detail"])
        return not any(map(is_transient, verdicts))

    def iter_results(self, config: "RunConfig") -> "Outcomes":
        return self._create_runner(config).iter_results(config)

    def score_samples(self, samples_path: Path, config: "RunConfig") -> Result:
        return self._create_runner(config).score_files(
            [samples_path, *config.extra_sample_paths], config.settings
        )

    def describe(self) -> dict[str, Any]:
        parameters = inspect.signature(GenerationSettings).parameters
        return {"methods": [], **describe_settings(parameters, **vars(self))}

    def recompute_result(self, stored: Result, submission: "SubmissionConfig") -> Result:
        from codeprivacy.tasks.coding.verification import recompute_result

        return recompute_result(self, stored, submission.settings)

    @classmethod
    def matches_result(cls, result: Result) -> bool:
        return "verdict" in result.examples

    @classmethod
    def compute_metrics(cls, result: Result) -> "MetricsWithResamples":
        return metrics.compute_metrics(result.examples)

    @classmethod
    def get_ranking_metric(cls, result: Result) -> RankingMetric:
        return RankingMetric("pass_at_1")

    @classmethod
    def get_flag_descriptions(cls, result: Result) -> Mapping[str, str]:
        return FLAG_DESCRIPTIONS

    @classmethod
    def build_tables(cls, results: Sequence[Result]) -> "list[Table | Paragraph]":
        from codeprivacy.tasks.coding.presentation.terminal import build_tables

        return build_tables(results)

    @classmethod
    def build_report(cls, results: Sequence[Result]) -> "list[Table | Figure]":
        from codeprivacy.tasks.coding.presentation.report import build_report

        return build_report(results)

    @classmethod
    def get_board_view(cls) -> "BoardView":
        from codeprivacy.tasks.coding.presentation.board import BOARD_VIEW

        return BOARD_VIEW

    def _create_runner(self, config: "RunConfig") -> "CodingRunner":
        from codeprivacy.tasks.coding.runner import CodingRunner

        return CodingRunner(self, config.data, config.limit, config.runtime.sandbox)

    def _resolve_settings[S: ScoringSettings](
        self, settings_type: type[S], overrides: Mapping[str, Any], **defaults: Any
    ) -> S:
        settings = resolve_fields(
            settings_type, overrides, cpu_seconds=self.cpu_seconds, prompt=self.prompt, **defaults
        )
        require(
            settings.prompt == "base" or self.format != "lines",
            f"{self.name} continues a partial function, so it takes prompt=base only.",
        )
        return settings


def load_coding_task(name: str | Path) -> CodingTask:
    """Return the Pass@k task `name`, for a caller that measures a model's utility."""
    path = find_task_file(name)
    return read_toml({"coding": CodingTask}, path, name=path.parent.resolve().name)
