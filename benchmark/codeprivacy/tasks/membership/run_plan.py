"""Resolves the methods, settings and split of a membership run. Loads no weights and no data."""

import inspect
from dataclasses import dataclass
from typing import Any

from codeprivacy.core.errors import MethodError
from codeprivacy.core.validation import require
from codeprivacy.inference.engines.registry import get_engine_class
from codeprivacy.inference.runtime import RuntimeConfig
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.membership.method import Attack
from codeprivacy.tasks.membership.metrics import GENERATOR_LEVELS
from codeprivacy.tasks.membership.paper_config import MembershipPaperConfig, MembershipPaperSettings
from codeprivacy.tasks.membership.task import AttackTask, CustomMembershipTask, MembershipTask
from codeprivacy.tasks.method_loader import find_methods, get_default_split, get_method_parameters
from codeprivacy.tasks.settings import override_defaults, resolve_settings

# vLLM gains little on a single forward pass, and returns full distributions very slowly.
DEFAULT_SCORING_ENGINE = "transformers"


@dataclass(frozen=True)
class AttackPlan:
    """What a validated run will do.

    Attributes:
        attacks: Each method with its resolved settings.
        load_failures: The errors of methods whose code raised on import.
        split: `dev`, `test`, or `all` on a custom task.
        paper_settings: The paper track's settings, or None on other tracks.
        keep_moments: Whether every scoring pass also stores the moments of each token's distribution.
    """

    attacks: list[tuple[Attack, dict[str, Any]]]
    load_failures: list[MethodError]
    split: str
    paper_settings: MembershipPaperSettings | None
    keep_moments: bool


def build_attack_plan(task: AttackTask, config: RunConfig) -> AttackPlan:
    """Resolve `config` for `task`, and raise BenchError for a method or setting that can't run."""
    paper_config = MembershipPaperConfig.read() if config.track == "paper" else None
    default_methods = [name for name in task.methods if not paper_config or name in paper_config.methods]
    methods, load_failures = find_methods(config.methods or default_methods, Attack)
    for method in methods:
        _validate_access(task, method, config.runtime)

    method_parameters = get_method_parameters(methods, paper_config.defaults if paper_config else {})
    track_parameters = {}
    if paper_config:
        paper_parameters = inspect.signature(MembershipPaperSettings).parameters
        track_parameters = override_defaults(paper_parameters, vars(task))
    *method_settings, track_settings = resolve_settings(
        [*method_parameters, ("", track_parameters)], config.settings
    )
    paper_settings = MembershipPaperSettings(**track_settings) if paper_config else None
    if paper_settings and isinstance(task, MembershipTask):
        task.validate_known_share(paper_settings.known_share)

    needs_moments = any(method.access == "distributions" for method in methods)
    return AttackPlan(
        attacks=list(zip(methods, method_settings, strict=True)),
        load_failures=load_failures,
        split=_resolve_split(task, config.split, methods),
        paper_settings=paper_settings,
        keep_moments=needs_moments and get_engine_class(get_scoring_engine(config.runtime)).has_cheap_moments,
    )


def get_scoring_engine(runtime: RuntimeConfig) -> str:
    """Return the name of the engine that `runtime` selects for attacks on a generator."""
    return DEFAULT_SCORING_ENGINE if runtime.engine == "auto" else runtime.engine


def _resolve_split(task: AttackTask, split: str | None, methods: list[Attack]) -> str:
    default_split = get_default_split(methods)
    if isinstance(task, CustomMembershipTask) and default_split == "test":
        default_split = "all"
    return task.validate_split(split or default_split)


def _validate_access(task: AttackTask, method: Attack, runtime: RuntimeConfig) -> None:
    required_access = "generative" if method.access in GENERATOR_LEVELS else method.access
    require(
        method.can_run_on(task.access),
        f"{method.name} needs {required_access} access, and {task.name} gives {task.access}.\n"
        f"Try --task cmi-{required_access}.",
    )
    if method.access == "weights":
        engine = get_scoring_engine(runtime)
        require(
            get_engine_class(engine).provides_weights,
            f"{method.name} needs the weights, which --engine {engine} does not provide. "
            f"Use --engine {DEFAULT_SCORING_ENGINE}.",
        )
