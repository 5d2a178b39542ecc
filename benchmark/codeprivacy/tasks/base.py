"""The interface of a task type. Code outside `tasks` uses a task through this class alone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import Positive
from codeprivacy.results.record_checks import require_equal
from codeprivacy.results.records import Result
from codeprivacy.tasks.method_index import find_method_directory, read_builtin_arguments, scan_method_package
from codeprivacy.tasks.settings import require_known_keys

if TYPE_CHECKING:
    from codeprivacy.results.board_view import BoardView
    from codeprivacy.results.bootstrap import FloatArray, MetricsWithResamples
    from codeprivacy.results.figures import Figure
    from codeprivacy.results.tables import Paragraph, Table
    from codeprivacy.tasks.config import RunConfig
    from codeprivacy.tasks.method import Method
    from codeprivacy.tasks.outcomes import Outcomes
    from codeprivacy.tasks.submission_config import SubmissionConfig
    from codeprivacy.tasks.targets import Target


@dataclass(frozen=True)
class RankingMetric:
    """The metric that a board is ranked by."""

    key: str
    higher_is_better: bool = True

    @property
    def sign(self) -> int:
        """The factor that makes a higher value the better one."""
        return 1 if self.higher_is_better else -1


@dataclass(frozen=True)
class Task(ABC):
    """A task, whose fields are the keys of its `task.toml`.

    Class methods work on results alone, because a record can be read without its task's files.
    Importing a subclass, or calling a class method that takes results, must not import torch.

    Attributes:
        title: The heading of this task type in a run report.
        evaluates_models: Whether the entries are models. Otherwise methods compete on one model.
        method_package: The package of the built-in methods, if there are any.
        method_decorator: The name of the decorator that registers a method, such as `attack`.
        run_setting_keys: The settings of a whole run on the controlled track.
        loss_setting_keys: The additional settings of a method that has one positional parameter.
        machine_dependent_columns: The columns of `examples` that verification doesn't compare exactly.
    """

    title: ClassVar[str]
    evaluates_models: ClassVar[bool] = False
    method_package: ClassVar[str | None] = None
    method_decorator: ClassVar[str | None] = None
    run_setting_keys: ClassVar[tuple[str, ...]] = ()
    loss_setting_keys: ClassVar[tuple[str, ...]] = ()
    machine_dependent_columns: ClassVar[tuple[str, ...]] = ()

    name: str
    version: Positive[int]
    summary: str

    def select_version(self, version: int) -> Self:
        """Return this task as it was at `version`, against which a stored result of that version verifies.

        Raises:
            BenchError: If `version` is neither the current one nor archived.
        """
        require_equal("task version", version, self.version)
        return self

    # Running

    @property
    def tracks(self) -> tuple[str, ...]:
        """The values of `--track` that this task accepts."""
        return ("controlled",)

    @property
    def supports_cluster(self) -> bool:
        """Whether a single run can distribute its work over Ray."""
        return False

    @property
    def default_methods(self) -> Sequence[str]:
        """The methods of a run that names none."""
        return ()

    def validate_options(self, config: "RunConfig") -> None:
        """Raise BenchError for the mistakes in `config` that show without importing torch."""
        if not self.method_package:
            return
        sources = self.find_builtin_sources()
        for specifier in config.methods:
            if isinstance(specifier, str | Path):
                find_method_directory(specifier, sources)
        specifiers = config.methods or self.default_methods
        names = [specifier for specifier in specifiers if isinstance(specifier, str) and specifier in sources]
        # The settings of any other method are known only by importing it.
        if config.settings and config.track == "controlled" and len(names) == len(specifiers):
            method_keys = [(name, self.list_builtin_setting_keys(name)) for name in names]
            require_known_keys([*method_keys, ("", self.run_setting_keys)], config.settings)

    @classmethod
    def list_builtin_setting_keys(cls, method_name: str) -> list[str]:
        """Return the settings of the built-in method `method_name`, without importing it."""
        arguments = read_builtin_arguments(cls.find_builtin_sources()[method_name], method_name)
        if arguments is None:
            return []
        keys = [argument.arg for argument in arguments.kwonlyargs]
        is_loss = len(arguments.args) == 1
        return [*keys, *cls.loss_setting_keys] if is_loss else keys

    def compute_input_hash(self, config: "RunConfig") -> str | None:
        """Return a hash of the data and models that `config` reads, or None to never reuse a whole run.

        It does not import torch. The task's fields, `config` and its methods are hashed separately.
        """
        return None

    def can_reuse_result(self, result: Result) -> bool:
        """Return whether a run with the same inputs may return `result` without computing it again."""
        return True

    @abstractmethod
    def validate_config(self, config: "RunConfig") -> None:
        """Raise BenchError for a method or setting of `config` that can't run. Loads no weights."""

    @abstractmethod
    def iter_results(self, config: "RunConfig") -> "Outcomes":
        """Run the validated `config`, and yield each result or method failure as it finishes."""

    def score_samples(self, samples_path: Path, config: "RunConfig") -> Result:
        """Grade the samples in `samples_path`, which were generated elsewhere, with `config`'s options."""
        raise BenchError(
            f"{self.name} has no programs to score. Use `bench run`, or a task such as humaneval."
        )

    @property
    def target_directory(self) -> Path | None:
        """The task's prepared target, if it has one."""
        return None

    def prepare_target(self, base_model: str | None, seed: int, output_directory: Path) -> "Target":
        """Train a target from `base_model`, or the recipe's, with `seed`. Requires `target_directory`."""
        raise NotImplementedError(f"{type(self).__name__} has a target_directory but no prepare_target.")

    # Listing

    def describe(self) -> dict[str, Any]:
        """Return the keys that follow `name`, `version` and `summary` in `bench list --json`."""
        return {"methods": [], "settings": {}, "choices": {}}

    @classmethod
    def find_builtin_sources(cls) -> dict[str, Path]:
        """Map the name of each built-in method of this task type to its file, without importing it."""
        if cls.method_package and cls.method_decorator:
            return scan_method_package(cls.method_package, cls.method_decorator)
        return {}

    @classmethod
    def list_builtin_methods(cls) -> "Mapping[str, Method]":
        """Return the built-in methods of this task type by name."""
        return {}

    def supports_method(self, method: "Method") -> bool:
        """Return whether `method`, which may be of another task type, can run on this task."""
        return False

    # Submissions

    @property
    def submission_track(self) -> str:
        """The `track` of the results on this task's board."""
        return "controlled"

    def render_method_template(self, method_name: str) -> str:
        """Return the source of a working method called `method_name`, unless `evaluates_models`."""
        raise NotImplementedError(f"{type(self).__name__} has no method template.")

    def get_required_access(self, model_annotation: str) -> str | None:
        """Return the `details["access"]` of a method whose model has `model_annotation`, or None."""
        return None

    @abstractmethod
    def recompute_result(self, stored: Result, submission: "SubmissionConfig") -> Result:
        """Rebuild `stored` from its raw outputs and this task's data, keeping only the checked details.

        Args:
            stored: The submitted result. Its version, track, split and seed are already checked.
            submission: What its `submission.toml` declares.

        Raises:
            BenchError: If `stored` contradicts its outputs, the task or `submission`.
        """

    # Results

    @classmethod
    @abstractmethod
    def matches_result(cls, result: Result) -> bool:
        """Return whether a task of this type produced `result`."""

    @classmethod
    @abstractmethod
    def compute_metrics(cls, result: Result) -> "MetricsWithResamples":
        """Return the bootstrap resamples and the estimates of each metric, from `result`'s examples."""

    @classmethod
    @abstractmethod
    def get_ranking_metric(cls, result: Result) -> RankingMetric:
        """Return the metric that ranks `result`."""

    @classmethod
    @abstractmethod
    def get_flag_descriptions(cls, result: Result) -> Mapping[str, str]:
        """Return the meaning of each flag that `result` could have."""

    @classmethod
    def get_access_level(cls, result: Result) -> int:
        """Return how much access `result` needed, from 0. It is ranked against those that need no more."""
        return 0

    @classmethod
    def compute_ranking_resamples(cls, result: Result) -> "FloatArray":
        """Return the resamples of the ranking metric of `result`, signed so that higher is better."""
        metric = cls.get_ranking_metric(result)
        return metric.sign * cls.compute_metrics(result)[0][metric.key]

    @classmethod
    def rank_results(cls, results: Sequence[Result]) -> list[int | None]:
        """Return the rank of each of `results`, which share a board. A flagged result has none."""
        from codeprivacy.results.ranking import compute_ranks

        unflagged = {index: result for index, result in enumerate(results) if not result.flags}
        resamples = list(map(cls.compute_ranking_resamples, unflagged.values()))
        access_levels = [cls.get_access_level(result) for result in unflagged.values()]
        rank_by_index = dict(zip(unflagged, compute_ranks(resamples, access_levels), strict=True))
        return [rank_by_index.get(index) for index in range(len(results))]

    # Presentation

    @classmethod
    @abstractmethod
    def build_tables(cls, results: Sequence[Result]) -> "list[Table | Paragraph]":
        """Return what the terminal shows for `results`, which come from one run of one task."""

    @classmethod
    @abstractmethod
    def build_report(cls, results: Sequence[Result]) -> "list[Table | Figure]":
        """Return the section of a run report for `results`, which share a track."""

    @classmethod
    @abstractmethod
    def get_board_view(cls) -> "BoardView":
        """Return how the leaderboard shows this task type."""
