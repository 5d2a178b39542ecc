"""Runs the controlled track: each method modifies a new copy of the target, whose weights are evaluated."""

import json
import re
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from typing import Any, Literal

from codeprivacy.core.errors import MethodError
from codeprivacy.core.validation import require, validate_value
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.results.records import Result, select_raised_flags
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.method_loader import (
    MethodSpecifier,
    find_methods,
    get_builtin_methods,
    get_default_split,
)
from codeprivacy.tasks.outcomes import Outcomes, iter_method_results
from codeprivacy.tasks.settings import resolve_settings
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.unlearning.apply import TrainingLog
from codeprivacy.tasks.unlearning.dataset.loading import load_unlearning_protocol
from codeprivacy.tasks.unlearning.evaluation.benchmark import UnlearningBenchmark, run_benchmark
from codeprivacy.tasks.unlearning.evaluation.benchmark_probes import select_benchmark_probes
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.tasks.unlearning.metrics import compute_estimates, compute_flags
from codeprivacy.tasks.unlearning.model_cache import open_unlearned_model
from codeprivacy.tasks.unlearning.settings import UnlearningRunSettings
from codeprivacy.tasks.unlearning.task import UnlearningTask

MODEL_CONFIG_NAMES = ("config.json", "adapter_config.json")


@dataclass(frozen=True)
class ControlledTrackOptions:
    """A validated `RunConfig`.

    Attributes:
        methods: Each method, with a value for each of its settings.
        load_errors: The errors of the methods that failed to import.
        settings: The run-level settings.
        probe_names: The probes to run.
        split: `dev` or `test`.
    """

    methods: list[tuple[Unlearner, dict[str, Any]]]
    load_errors: list[MethodError]
    settings: UnlearningRunSettings
    probe_names: list[str]
    split: str


def resolve_options(task: UnlearningTask, config: RunConfig) -> ControlledTrackOptions:
    """Load the methods of `config`, or `task`'s default ones, and validate their settings."""
    specifiers: list[MethodSpecifier]
    if isinstance(config.methods, MethodSpecifier):
        specifiers = [config.methods]
    else:
        specifiers = list(config.methods or task.methods)
    methods, load_errors = find_methods(list(map(_wrap_model_directory, specifiers)), Unlearner)
    parameters = [(method.name, method.settings) for method in methods]
    run_parameters = ("", signature(UnlearningRunSettings).parameters)
    *method_settings, run_values = resolve_settings([*parameters, run_parameters], config.settings)
    settings = UnlearningRunSettings(**run_values)
    split = validate_value("split", config.split or get_default_split(methods), Literal["dev", "test"])
    require(split == "test" or not settings.mbxp, "mbxp is a test set. Add --split test.")
    probe_names = task.probes
    if settings.probes != "all":
        requested_names = re.findall(r"[^\s,]+", settings.probes)
        probe_names = [probe.name for probe in select_benchmark_probes(requested_names)]
    return ControlledTrackOptions(
        list(zip(methods, method_settings, strict=True)), load_errors, settings, probe_names, split
    )


def iter_results(task: UnlearningTask, config: RunConfig) -> Outcomes:
    """Yield the result or the error of each method and seed of `config` on `task`."""
    options = resolve_options(task, config)
    target = Target.open(task.target, config.model, needs="twin")
    protocol = load_unlearning_protocol(task, target, options.split, config.limit)
    coding_task_names = list(task.coding)
    if options.settings.mbxp:
        coding_task_names.append("mbxp")
    benchmark = UnlearningBenchmark.create(protocol, options.probe_names, coding_task_names, config.runtime)
    yield from options.load_errors
    runner = UnlearningRunner(task, target, benchmark, options.settings)
    yield from iter_method_results(runner.run_method, options.methods, config.seeds)


@dataclass(frozen=True)
class UnlearningRunner:
    """Applies methods to the `target` of `task` and evaluates them on `benchmark`."""

    task: UnlearningTask
    target: Target
    benchmark: UnlearningBenchmark
    run_settings: UnlearningRunSettings

    def run_method(self, method: Unlearner, settings: dict[str, Any], seed: int) -> Result:
        """Return the result of `method` with `settings` and `seed`, training only if it has no weights."""
        if method.shipped:
            checkpoint = Checkpoint.find(str(self.target.folder / method.shipped))
            return self._evaluate(method, settings, seed, checkpoint, TrainingLog(history=[], seconds=0.0))
        original = Checkpoint.find(str(self.target.folder / "target"))
        data = self.benchmark.protocol.build_training_data()
        precision = self.benchmark.runtime.precision
        with open_unlearned_model(original, data, method, settings, seed, precision) as model:
            if self.run_settings.save:
                model.export(Path(self.run_settings.save), f"{method.name}-seed-{seed}")
            return self._evaluate(method, settings, seed, model.checkpoint, model.log)

    def _evaluate(
        self, method: Unlearner, settings: dict[str, Any], seed: int, checkpoint: Checkpoint, log: TrainingLog
    ) -> Result:
        protocol = self.benchmark.protocol
        runtime = self.benchmark.runtime
        outputs = run_benchmark(self.benchmark, checkpoint)
        target_metrics = self.target.quality[f"target-{protocol.split}"]
        details = outputs["details"] | {"history": log["history"], "target": target_metrics}
        estimates = compute_estimates(outputs["examples"], details)

        is_limited = protocol.limit is not None
        is_twin = method.shipped == "twin"
        # `target_metrics` are of the whole split, so they are no threshold for a subset of it.
        flags = [] if is_limited or is_twin else compute_flags(estimates, target_metrics)
        flags += select_raised_flags(
            {
                "limited": is_limited,
                "some-probes": not set(self.task.probes) <= {probe.name for probe in self.benchmark.probes},
                "twin": is_twin,
                "no-sandbox": not runtime.sandbox,
            }
        )
        persona_counts = protocol.personas.count_personas(protocol.split)
        return Result(
            task=self.task.name,
            task_version=self.task.version,
            track="controlled",
            split=protocol.split,
            split_id=protocol.id,
            model=self.target.folder.resolve().name,
            model_revision=self.target.revision,
            method=method.name,
            method_code=method.code,
            settings=json.loads(json.dumps(settings, default=repr)),
            seed=seed,
            n=persona_counts["forget"],
            flags=flags,
            metrics=estimates,
            cost={"seconds": log["seconds"], "judging_seconds": outputs["seconds"]},
            counts=persona_counts,
            environment=runtime.describe_environment(),
            details=details,
            examples=outputs["examples"],
        )


def _wrap_model_directory(specifier: MethodSpecifier) -> MethodSpecifier:
    """Convert the directory of a model that was unlearned elsewhere to a method. Return others unchanged."""
    builtin_methods = get_builtin_methods(Unlearner)
    if not isinstance(specifier, str | Path) or specifier in builtin_methods:
        return specifier
    directory = Path(specifier).resolve()
    has_model = any((directory / name).is_file() for name in MODEL_CONFIG_NAMES)
    if not has_model or (directory / "method.py").exists():
        return specifier
    revision = Checkpoint.find(str(directory)).revision
    return replace(builtin_methods["untouched"], name=directory.name, shipped=str(directory), code=revision)
