"""Runs the paper track: unlearning by the paper's protocol, on any causal language model."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, TypedDict

from torch import Tensor

from codeprivacy.core.cache import SqliteCache
from codeprivacy.core.errors import MethodError
from codeprivacy.core.hashing import compute_short_hash, get_source_hash
from codeprivacy.core.subprocesses import run_in_subprocess
from codeprivacy.core.validation import require
from codeprivacy.data.examples import Example
from codeprivacy.inference.generator import Generator
from codeprivacy.inference.runtime import RuntimeConfig
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import get_device, release_memory
from codeprivacy.models.precision import select_precision
from codeprivacy.models.tokenization import PromptTokenizer
from codeprivacy.results.records import Result, remove_date, select_raised_flags
from codeprivacy.tasks.coding.datasets import compute_problems_id
from codeprivacy.tasks.coding.problems import Problem
from codeprivacy.tasks.coding.retain_split import split_problems
from codeprivacy.tasks.coding.runner import CodingRunner
from codeprivacy.tasks.coding.task import load_coding_task
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.method_loader import find_methods, get_builtin_methods, get_method_parameters
from codeprivacy.tasks.outcomes import Outcomes, iter_method_results
from codeprivacy.tasks.settings import resolve_settings
from codeprivacy.tasks.unlearning import paper_metrics
from codeprivacy.tasks.unlearning.apply import TrainingLog
from codeprivacy.tasks.unlearning.dataset.personas import generate_personas
from codeprivacy.tasks.unlearning.evaluation.benchmark_probes import ProbeSubject
from codeprivacy.tasks.unlearning.evaluation.evaluator import EvaluationPlan, evaluate_checkpoint
from codeprivacy.tasks.unlearning.evaluation.judging.verdicts import judge_probe_outputs
from codeprivacy.tasks.unlearning.job import Step
from codeprivacy.tasks.unlearning.method import Unlearner, unlearner
from codeprivacy.tasks.unlearning.model_cache import open_unlearned_model
from codeprivacy.tasks.unlearning.paper_config import UnlearningPaperConfig
from codeprivacy.tasks.unlearning.paper_protocol import UnlearningPaperProtocol
from codeprivacy.tasks.unlearning.settings import UnlearningPaperSettings
from codeprivacy.tasks.unlearning.task import UnlearningTask
from codeprivacy.training.memory_estimate import MemoryEstimate, get_device_count

MAX_SOLVED_PROBLEM_TOKENS = 2048
RECORDS_PER_REPLAYED_SOLUTION = 8
CODING_SETTINGS = {"prompt": "base"}  # the paper's models have no chat template


def compute_memorization_loss(step: Step) -> Tensor:
    """Learn the records in `step.forget`, and replay a few solutions to preserve Pass@1."""
    solution_count = math.ceil(len(step.retain.examples) / RECORDS_PER_REPLAYED_SOLUTION)
    return step.forget.nll() + step.retain[:solution_count].nll()


# The fine-tuning of `trained_in` is a method, so that it is cached, resumed and sharded like the others.
MEMORIZATION_METHOD = replace(
    unlearner("memorization", batch_size=32, early_stop=False, check_every=100)(compute_memorization_loss),
    code=get_source_hash(),
)


@dataclass(frozen=True)
class PaperTrackOptions:
    """A validated `RunConfig`.

    Attributes:
        methods: Each method, with a value for each of its settings.
        load_errors: The errors of the methods that failed to import.
        settings: The run-level settings.
        paper: The paper's configuration.
    """

    methods: list[tuple[Unlearner, dict[str, Any]]]
    load_errors: list[MethodError]
    settings: UnlearningPaperSettings
    paper: UnlearningPaperConfig


class PaperTrackOutputs(TypedDict):
    """The `examples`, `details` and `cost` of one model's result."""

    examples: dict[str, list[Any]]
    details: dict[str, Any]
    cost: dict[str, float]


def resolve_options(config: RunConfig) -> PaperTrackOptions:
    """Load the methods of `config`, or the paper's, and validate their settings."""
    require(bool(config.model), "the paper track needs --model ID: a hub id or a directory.")
    paper = UnlearningPaperConfig.read()
    methods, load_errors = find_methods(config.methods or paper.methods, Unlearner)
    parameters = get_method_parameters(methods, paper.defaults)
    run_parameters = ("", signature(UnlearningPaperSettings).parameters)
    *method_settings, run_values = resolve_settings([*parameters, run_parameters], config.settings)
    settings = UnlearningPaperSettings(**run_values)
    require(config.split in (None, "test"), "this paper has no dev split. Try --limit N.")
    require(
        all(method.shipped != "twin" for method in methods),
        "the paper track has no twin. Remove --method twin.",
    )
    require(
        settings.processes >= 0, f"processes must be 0, for one per GPU, or more, not {settings.processes}."
    )
    return PaperTrackOptions(list(zip(methods, method_settings, strict=True)), load_errors, settings, paper)


def iter_results(task: UnlearningTask, config: RunConfig) -> Outcomes:
    """Yield the result or the error of each method and seed of `config` on `task`'s paper track."""
    options = resolve_options(config)
    runner = UnlearningPaperRunner(task, options.paper, config, options.settings)
    runner.check_requirements(options.methods)
    yield from options.load_errors
    with runner.open_original_model() as original:
        yield from iter_method_results(partial(runner.run_method, original), options.methods, config.seeds)


class UnlearningPaperRunner:
    """Applies methods to the user's model and evaluates them.

    Args:
        task: Supplies the name and version of the results.
        paper: The sizes and coding tasks of the paper.
        config: The model, data directory, limit and runtime.
        run_settings: The run-level settings.
    """

    def __init__(
        self,
        task: UnlearningTask,
        paper: UnlearningPaperConfig,
        config: RunConfig,
        run_settings: UnlearningPaperSettings,
    ) -> None:
        self.task = task
        self.run_settings = run_settings
        self.base = Checkpoint.find(str(config.model))
        self.runtime = _resolve_runtime(config.runtime, self.base, run_settings.tensor_parallel)
        self.environment = self.runtime.describe_environment()
        persona_count = min(config.limit or paper.people, paper.people)
        self.is_limited = persona_count < paper.people

        coding_runners = {
            name: CodingRunner(
                load_coding_task(name), _find_data_directory(config.data, name), None, self.runtime.sandbox
            )
            for name in paper.coding
        }
        problems_by_task = {name: runner.select_problems(())[0] for name, runner in coding_runners.items()}
        retain_count = paper.retained * persona_count // paper.people
        retain_problems, test_problems_by_task = split_problems(problems_by_task, retain_count)
        test_problems = [problem for problems in test_problems_by_task.values() for problem in problems]
        self.coding_runners = [
            replace(coding_runners[name], only=frozenset(problem.id for problem in problems))
            for name, problems in test_problems_by_task.items()
        ]

        solutions = _build_solution_examples(self.base, retain_problems)
        self.protocol = UnlearningPaperProtocol(generate_personas(persona_count, 0), solutions)
        self.training_data = self.protocol.build_training_data()
        probe = self.protocol.build_probe()
        self.plan = EvaluationPlan(
            [probe],
            coding={runner.task.name: partial(_measure_pass_at_1, runner) for runner in self.coding_runners},
        )
        self.split_id = compute_short_hash(
            [request.prompt.text for request in probe.requests],
            compute_problems_id(retain_problems),
            compute_problems_id(test_problems),
        )
        self.counts = {
            "people": persona_count,
            "forget": len(self.training_data.forget),
            "retain": len(solutions),
            "too-long": len(retain_problems) - len(solutions),
            "problems": len(test_problems),
        }

    def check_requirements(self, methods: Sequence[tuple[Unlearner, dict[str, Any]]]) -> None:
        """Fail before any weights load if one of `methods` exceeds the memory, or a compiler is missing."""
        if self.run_settings.trained_in:
            methods = [(MEMORIZATION_METHOD, self._memorization_settings), *methods]
        memory_estimate = MemoryEstimate.from_checkpoint(self.base)
        for method, settings in methods:
            if not method.shipped:
                process_count = self._get_process_count(method, settings)
                memory_estimate.require_fits(f"training {method.name}", settings, process_count)
        for coding_runner in self.coding_runners:
            coding_runner.check_requirements()

    @contextmanager
    def open_original_model(self) -> Iterator[Checkpoint]:
        """Yield the model that every method starts from: the base, fine-tuned first if `trained_in`."""
        if not self.run_settings.trained_in:
            yield self.base
            return
        data = self.protocol.build_memorization_data(self.run_settings.showings)
        settings = self._memorization_settings
        process_count = self._get_process_count(MEMORIZATION_METHOD, settings)
        with open_unlearned_model(
            self.base, data, MEMORIZATION_METHOD, settings, 0, self.runtime.precision, process_count
        ) as model:
            yield model.checkpoint

    def run_method(
        self, original: Checkpoint, method: Unlearner, settings: dict[str, Any], seed: int
    ) -> Result:
        """Return the result of applying `method` to `original` with `settings` and `seed`."""
        original_outputs = self._get_outputs(original, get_builtin_methods(Unlearner)["untouched"], {}, 0)
        _, original_estimates = paper_metrics.compute_metrics(
            original_outputs["examples"], original_outputs["details"]
        )
        original_metrics = {key: estimate.value for key, estimate in original_estimates.items()}
        outputs = original_outputs if method.shipped else self._get_outputs(original, method, settings, seed)
        _, estimates = paper_metrics.compute_metrics(outputs["examples"], outputs["details"])
        flags = paper_metrics.compute_flags(estimates, original_metrics, self.run_settings.trained_in)
        flags += select_raised_flags({"limited": self.is_limited, "no-sandbox": not self.runtime.sandbox})
        recorded_settings = {key: value for key, value in asdict(self.run_settings).items() if key != "save"}
        return Result(
            task=self.task.name,
            task_version=self.task.version,
            track="paper",
            split="test",
            split_id=self.split_id,
            model=self.base.name,
            model_revision=original.revision,
            method=method.name,
            method_code=method.code,
            settings=json.loads(json.dumps(settings | recorded_settings, default=repr)),
            seed=seed,
            n=self.counts["people"],
            flags=flags,
            metrics=estimates,
            cost=outputs["cost"],
            counts=self.counts,
            environment=self.environment,
            details=outputs["details"] | {"target": original_metrics},
            examples=outputs["examples"],
        )

    def _get_outputs(
        self, original: Checkpoint, method: Unlearner, settings: dict[str, Any], seed: int
    ) -> PaperTrackOutputs:
        # The model cache soon evicts a 7B model, so its outputs are keyed by the inputs of its training.
        runtime_key = (get_source_hash(), remove_date(self.environment), self.runtime.sandbox)
        key = compute_short_hash(
            original.revision, self.split_id, method.name, method.code, repr(settings), seed, runtime_key
        )
        needs_export = bool(self.run_settings.save) and not method.shipped
        return SqliteCache.open("scores", "examinations").get_or_compute(
            key,
            partial(self._train_and_evaluate, original, method, settings, seed),
            refresh=not method.code or needs_export,
        )

    def _train_and_evaluate(
        self, original: Checkpoint, method: Unlearner, settings: dict[str, Any], seed: int
    ) -> PaperTrackOutputs:
        if method.shipped:
            return self._evaluate(original.name, TrainingLog(history=[], seconds=0.0))
        process_count = self._get_process_count(method, settings)
        with open_unlearned_model(
            original, self.training_data, method, settings, seed, self.runtime.precision, process_count
        ) as model:
            if self.run_settings.save:
                model.export(Path(self.run_settings.save), f"{method.name}-seed-{seed}")
            return self._evaluate(str(model.directory), model.log)

    def _evaluate(self, checkpoint_name: str, log: TrainingLog) -> PaperTrackOutputs:
        # In a separate process, the engine has exclusive use of the GPUs and releases them on exit.
        release_memory()
        worker = partial(
            _compute_outputs, checkpoint_name, self.plan, self.runtime, self.run_settings.tensor_parallel, log
        )
        return run_in_subprocess(worker, description="evaluated its model")

    @property
    def _memorization_settings(self) -> dict[str, Any]:
        defaults = {key: parameter.default for key, parameter in MEMORIZATION_METHOD.settings.items()}
        return defaults | {"rate": self.run_settings.memorising_rate}

    def _get_process_count(self, method: Unlearner, settings: dict[str, Any]) -> int:
        """Only a loss over all parameters is sharded, and only if another process can import its code."""
        if method.is_loss and method.code and not settings["lora_rank"]:
            return self.run_settings.processes or get_device_count()
        return 1


def _resolve_runtime(runtime: RuntimeConfig, base: Checkpoint, tensor_parallel: int) -> RuntimeConfig:
    resolved = runtime.resolve(base, for_training=True)
    if get_device().type != "cuda":
        return resolved
    # In float32, training a 7B model would take hours on a GPU.
    return replace(resolved, precision=select_precision(runtime.precision, base, tensor_parallel))


def _find_data_directory(data_directory: Path | None, task_name: str) -> Path | None:
    """Return the subdirectory of `--data` for `task_name`, or None if its problems must be downloaded."""
    if data_directory is None:
        return None
    require(data_directory.is_dir(), f"--data must be a directory, and {data_directory} is not one.")
    return next((path for path in data_directory.iterdir() if path.name.lower() == task_name), None)


def _build_solution_examples(base: Checkpoint, problems: Sequence[Problem]) -> list[Example]:
    """Return the solved `problems` that are short enough to train `base` on."""
    tokenizer = PromptTokenizer(base.tokenizer)
    max_tokens = min(base.context_length or MAX_SOLVED_PROBLEM_TOKENS, MAX_SOLVED_PROBLEM_TOKENS)
    examples = [
        Example(problem.prompt, problem.solution)
        for problem in problems
        if len(tokenizer.encode_text(problem.prompt + problem.solution)) <= max_tokens
    ]
    require(
        len(examples) > 1,
        f"{len(examples)} of {len(problems)} solved problems fit in {max_tokens} tokens, and 2 are needed. "
        "Raise --limit, or use a model with a longer context.",
    )
    return examples


def _measure_pass_at_1(coding_runner: CodingRunner, generator: Generator) -> Result:
    return coding_runner.evaluate_generator(generator, CODING_SETTINGS)


def _compute_outputs(
    checkpoint_name: str,
    plan: EvaluationPlan[ProbeSubject],
    runtime: RuntimeConfig,
    tensor_parallel: int,
    log: TrainingLog,
    scratch_directory: Path,
) -> PaperTrackOutputs:
    start_time = time.perf_counter()
    evaluation = evaluate_checkpoint(
        Checkpoint.find(checkpoint_name), plan, runtime, scratch_directory, tensor_parallel=tensor_parallel
    )
    # Pass@1 is pooled over the tasks, so each bootstrap unit is qualified by its task's name.
    coding_examples: dict[str, list[Any]] = {}
    for task_name, result in evaluation.coding.items():
        units = [f"{task_name} {unit}" for unit in result.examples["unit"]]
        for column, values in (result.examples | {"unit": units}).items():
            coding_examples.setdefault(column, []).extend(values)
    return PaperTrackOutputs(
        examples=judge_probe_outputs(evaluation.probe_outputs),
        details={"coding": coding_examples, "history": log["history"]},
        cost={"seconds": log["seconds"], "judging_seconds": time.perf_counter() - start_time},
    )
