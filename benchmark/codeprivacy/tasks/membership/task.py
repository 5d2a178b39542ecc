"""The membership inference task types. Importing this module does not import torch."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from codeprivacy.core.validation import ModelName, Positive, read_toml, require, validate_value
from codeprivacy.results.bootstrap import FloatArray, MetricsWithResamples, estimate_interval
from codeprivacy.results.records import Result
from codeprivacy.tasks.base import RankingMetric, Task
from codeprivacy.tasks.membership import metrics
from codeprivacy.tasks.membership.method_templates import ENCODER_TEMPLATE, GENERATOR_TEMPLATE
from codeprivacy.tasks.membership.metrics import Access
from codeprivacy.tasks.membership.targets.recipes import EncoderRecipe, GeneratorRecipe
from codeprivacy.tasks.targets import Target

if TYPE_CHECKING:
    from codeprivacy.results.board_view import BoardView
    from codeprivacy.results.figures import Figure
    from codeprivacy.results.tables import Paragraph, Table
    from codeprivacy.tasks.config import RunConfig
    from codeprivacy.tasks.exploration import Exploration
    from codeprivacy.tasks.method import Method
    from codeprivacy.tasks.outcomes import Outcomes
    from codeprivacy.tasks.submission_config import SubmissionConfig

FLAG_DESCRIPTIONS = {
    "limited": "a run on part of the split is not ranked",
    "control-not-at-chance": "it also works on a model that saw no member, so this is not memory",
    "constant-scores": "it gave every function the same score",
    "stand-in-members": "the members are not from CodeSearchNet's train partition, so no model is "
    "known to have trained on them",
}
GENERATOR_ACCESS_BY_ANNOTATION = {
    "None": "text",
    "TextOutput": "text",
    "Probabilities": "probabilities",
    "Distributions": "distributions",
    "Weights": "weights",
}


@dataclass(frozen=True)
class AttackTask(Task):
    """A task in which attacks classify functions as members or non-members of a model's training set.

    Attributes:
        access: The threat model: one of three access levels to an encoder, or `generative`.
        methods: The attacks that run by default.
    """

    title = "Membership inference"
    method_package = "codeprivacy.tasks.membership.attacks"
    method_decorator = "attack"

    access: Access
    methods: list[str]

    def __post_init__(self) -> None:
        require(bool(self.methods), "methods must name at least one method.")

    @property
    def is_generative(self) -> bool:
        """Whether the target is a generator and not an encoder."""
        return self.access == "generative"

    @property
    def supports_cluster(self) -> bool:
        return not self.is_generative

    def validate_split(self, split: str) -> str:
        """Return `split` in lower case, or raise BenchError if this task has no such split."""
        return validate_value("split", split, Literal["dev", "test"])

    @property
    def default_methods(self) -> Sequence[str]:
        return self.methods

    def validate_options(self, config: "RunConfig") -> None:
        if config.track == "paper":
            require(bool(config.model), "the paper track needs --model ID: a hub id or a directory.")
        else:
            require(config.data is None, f"{self.name} takes --data on --track paper only.")
        require(config.runtime.engine == "auto" or self.is_generative, f"{self.name} takes no --engine.")
        require(
            config.limit is None or config.limit >= 2, "limit must be 2 or more: a member and a non-member."
        )
        self.validate_split(config.split or "test")
        super().validate_options(config)

    def validate_config(self, config: "RunConfig") -> None:
        from codeprivacy.tasks.membership.run_plan import build_attack_plan

        build_attack_plan(self, config)

    def iter_results(self, config: "RunConfig") -> "Outcomes":
        from codeprivacy.tasks.membership.runner import iter_attack_results

        return iter_attack_results(self, config)

    def build_exploration(self, config: "RunConfig", use_control: bool) -> "Exploration":
        """Return an attack's arguments for the validated `config`, on the control model if `use_control`."""
        from codeprivacy.tasks.membership.exploration import build_exploration

        return build_exploration(self, config, use_control)

    def describe(self) -> dict[str, Any]:
        from codeprivacy.tasks.membership.paper_config import MembershipPaperSettings
        from codeprivacy.tasks.settings import describe_settings

        description = {"methods": self.methods, **describe_settings({})}
        if not self.is_generative:
            parameters = inspect.signature(MembershipPaperSettings).parameters
            description["paper"] = describe_settings(parameters, **vars(self))
        return description

    @classmethod
    def list_builtin_methods(cls) -> "Mapping[str, Method]":
        from codeprivacy.tasks.membership.method import Attack
        from codeprivacy.tasks.method_loader import get_builtin_methods

        return get_builtin_methods(Attack)

    def supports_method(self, method: "Method") -> bool:
        from codeprivacy.tasks.membership.method import Attack

        return isinstance(method, Attack) and method.can_run_on(self.access)

    def render_method_template(self, method_name: str) -> str:
        template = GENERATOR_TEMPLATE if self.is_generative else ENCODER_TEMPLATE
        return template.format(name=method_name)

    def get_required_access(self, model_annotation: str) -> str | None:
        return GENERATOR_ACCESS_BY_ANNOTATION.get(model_annotation) if self.is_generative else None

    @classmethod
    def matches_result(cls, result: Result) -> bool:
        return "member" in result.examples

    @classmethod
    def compute_metrics(cls, result: Result) -> MetricsWithResamples:
        resamples = metrics.compute_resamples(result.examples, result.details["threshold"])
        return resamples, {key: estimate_interval(values) for key, values in resamples.items()}

    @classmethod
    def compute_ranking_resamples(cls, result: Result) -> "FloatArray":
        return metrics.compute_auc_resamples(result.examples)

    @classmethod
    def get_ranking_metric(cls, result: Result) -> RankingMetric:
        return RankingMetric("auc")

    @classmethod
    def get_flag_descriptions(cls, result: Result) -> Mapping[str, str]:
        return FLAG_DESCRIPTIONS

    @classmethod
    def get_access_level(cls, result: Result) -> int:
        return metrics.get_access_level(result)

    @classmethod
    def build_tables(cls, results: Sequence[Result]) -> "list[Table | Paragraph]":
        from codeprivacy.tasks.membership.presentation.terminal import build_tables

        return build_tables(results)

    @classmethod
    def build_report(cls, results: Sequence[Result]) -> "list[Table | Figure]":
        from codeprivacy.tasks.membership.presentation.report import build_report

        return build_report(results)

    @classmethod
    def get_board_view(cls) -> "BoardView":
        from codeprivacy.tasks.membership.presentation.board import BOARD_VIEW

        return BOARD_VIEW


@dataclass(frozen=True)
class CustomMembershipTask(AttackTask):
    """A task on the user's model, with membership labels that the user states and nothing verifies.

    Attributes:
        model: The target.
        members: The functions that `model` trained on.
        non_members: Functions that it did not train on.
        control: A model that trained on neither set. Empty selects the default.
        reference: The model that calibrated attacks compare with. Empty selects the default.
        max_characters: The length limit of a function.
    """

    model: ModelName
    members: Path
    non_members: Path
    control: ModelName = ""
    reference: ModelName = ""
    max_characters: Positive[int] = 600

    @property
    def submission_track(self) -> str:
        return "own"

    def validate_split(self, split: str) -> str:
        return validate_value("split", split, Literal["dev", "test", "all"])

    def recompute_result(self, stored: Result, submission: "SubmissionConfig") -> Result:
        from codeprivacy.tasks.membership.verification import recompute_custom_result

        return recompute_custom_result(self, stored)


@dataclass(frozen=True)
class MembershipTask(AttackTask):
    """A task on a target whose members were randomly assigned before it was trained.

    Attributes:
        known_share: The fraction of the members whose labels the attacker has.
        recipe: The TOML file that describes how the target is trained.
        target: The directory of the prepared target.
        split_id: The hash of the split that the recipe must produce.
    """

    known_share: float
    recipe: Path
    target: Path
    split_id: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_known_share(self.known_share)

    @property
    def tracks(self) -> tuple[str, ...]:
        return ("controlled",) if self.is_generative else ("controlled", "paper")

    @property
    def target_directory(self) -> Path:
        return self.target

    @property
    def companion(self) -> str:
        """The relative path that exists in a target of this task, and not in other types of target."""
        return "control/adapter_config.json" if self.is_generative else "calibration"

    def compute_input_hash(self, config: "RunConfig") -> str | None:
        if config.track == "paper":
            return None
        target = Target.open(self.target, config.model, self.companion)
        return target.compute_input_hash(self.recipe, self.read_recipe().corpus)

    def read_recipe(self) -> EncoderRecipe | GeneratorRecipe:
        """Parse and validate the file `recipe`."""
        if self.is_generative:
            return read_toml(GeneratorRecipe, self.recipe)
        return read_toml(EncoderRecipe, self.recipe)

    def validate_known_share(self, known_share: float) -> None:
        """Raise BenchError unless `known_share` suits this task's access level."""
        if self.access == "blackbox":
            require(known_share == 0, "known_share must be 0: a black-box attacker knows no member.")
        else:
            require(0 < known_share < 1, f"known_share must lie between 0 and 1, not {known_share}.")

    def prepare_target(self, base_model: str | None, seed: int, output_directory: Path) -> Target:
        recipe = self.read_recipe()
        if isinstance(recipe, GeneratorRecipe):
            from codeprivacy.tasks.membership.targets.generator import build_generator_target

            return build_generator_target(recipe, base_model, seed, output_directory)

        from codeprivacy.tasks.membership.targets.encoder import build_encoder_target

        return build_encoder_target(recipe, base_model or recipe.base, seed, output_directory)

    def recompute_result(self, stored: Result, submission: "SubmissionConfig") -> Result:
        from codeprivacy.tasks.membership.verification import recompute_controlled_result

        return recompute_controlled_result(self, stored)
