"""The entry point of `bench unlearn`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

from codeprivacy.core.errors import BenchError
from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.inference.runtime import RuntimeConfig
from codeprivacy.models.model_files import validate_model_path
from codeprivacy.tasks.coding.runner import CodingRunner
from codeprivacy.tasks.coding.task import load_coding_task
from codeprivacy.tasks.method_loader import MethodSpecifier, find_method
from codeprivacy.tasks.settings import resolve_settings
from codeprivacy.tools.unlearn.dataset import SecretDataset
from codeprivacy.tools.unlearn.leak_matching import mask_secrets
from codeprivacy.tools.unlearn.result import Removal
from codeprivacy.tools.unlearn.secrets import Secret
from codeprivacy.tools.unlearn.secrets_file import read_secrets

DEFAULT_METHOD = "erase"
# A search generates briefly with up to 25 sets of weights, and vLLM would have to start for each of them.
DEFAULT_ENGINE = "transformers"
DEFAULT_PROBLEM_COUNT = 400
MAX_SEED = 2**31 - 1


def unlearn(
    model: str | Path,
    secrets: str | Path,
    out: str | Path,
    *,
    method: MethodSpecifier | None = None,
    settings: Mapping[str, Any] | None = None,
    corpus: str | Path | None = None,
    retain: str | Path | None = None,
    problems: str | Path | None = None,
    limit: int | None = None,
    check_only: bool = False,
    seed: int = 0,
    precision: str = "auto",
    engine: str = "auto",
    sandbox: bool = True,
) -> Removal:
    """Write a model without the secrets, and its report. The same call resumes an interrupted run.

    Args:
        model: The hub id or directory of a causal model or a LoRA adapter. It is only read.
        secrets: A CSV or JSON Lines file, or a report of gitleaks or TruffleHog.
        out: A new or empty directory for the model and the report.
        method: An unlearning method, or its name or directory. The default is `erase`.
        settings: Overrides of the method's settings.
        corpus: Training code in which to find the context of each secret.
        retain: Code that the model must stay good at.
        problems: A file of problems in HumanEval's format, for Pass@1.
        limit: The number of problems for Pass@1.
        check_only: Whether to only measure what leaks, and write only the report.
        seed: The seed of the method's random choices.
        precision: `auto`, `float32` or `bfloat16`.
        engine: The name of a generation engine. `auto` is `transformers`.
        sandbox: Whether generated code runs isolated.

    Returns:
        The report. Check its `passed`: the best model is saved even if it fails.
    """
    start_time = time.perf_counter()
    output_directory = Path(out).resolve()
    require(limit is None or limit > 0, f"limit must be above 0, not {limit}.")
    require(0 <= seed <= MAX_SEED, f"seed must be from 0 to 2**31 - 1, not {seed}.")
    require(
        not output_directory.is_relative_to(Path(model).resolve()),
        f"--out {out} is in the model's directory. Choose another.",
    )
    requested_runtime = RuntimeConfig(precision=precision, engine=engine, sandbox=sandbox)
    requested_runtime.validate_names()
    if engine.lower() == "auto":
        requested_runtime = replace(requested_runtime, engine=DEFAULT_ENGINE)
    _require_empty(output_directory)
    secret_list = read_secrets(Path(secrets), Path(corpus) if corpus else None)
    known_secrets = secret_list.secrets
    coding_runner = _create_coding_runner(problems, limit, sandbox)
    validate_model_path(model)
    with _mask_errors(known_secrets):
        coding_runner.check_requirements()
        # These import torch, which is slow, so errors in the user's files are reported first.
        from codeprivacy.models.checkpoints import Checkpoint
        from codeprivacy.tasks.unlearning.method import Unlearner
        from codeprivacy.tools.unlearn import sizing
        from codeprivacy.tools.unlearn.search import StrengthSearch
        from codeprivacy.tools.unlearn.stages import StageConfig
        from codeprivacy.tools.unlearn.work_directory import load_or_create_plan, open_work_directory
        from codeprivacy.training.memory_estimate import MemoryEstimate, get_free_bytes

        unlearner = find_method(method or DEFAULT_METHOD, Unlearner)
        require(
            not unlearner.shipped,
            f"method={unlearner.name!r} is a baseline and does not change weights. "
            f"Use --method {DEFAULT_METHOD}.",
        )
        overrides = settings or {}
        [method_settings] = resolve_settings([(unlearner.name, unlearner.settings)], overrides)
        explicit_names = [
            name for name in method_settings if name in overrides or f"{unlearner.name}.{name}" in overrides
        ]

        original = Checkpoint.find(str(model))
        runtime = requested_runtime.resolve(original, for_training=True)
        require(
            not getattr(original.config, "quantization_config", None),
            f"{model} is quantised. Unlearn the weights that it was made from, and quantise them again.",
        )
        dataset = SecretDataset.build(known_secrets, original.tokenizer, Path(retain) if retain else None)
        _, selected_problems = coding_runner.select_problems(())

        def create_plan() -> sizing.MemoryPlan:
            estimate = MemoryEstimate.from_checkpoint(original)
            if check_only:
                return sizing.plan_check(
                    estimate, get_free_bytes(), runtime.precision, bool(original.adapter)
                )
            example_count = sum(map(len, dataset.forget))
            return sizing.plan_unlearning(
                method_settings, example_count, estimate, get_free_bytes(), explicit_names
            )

        # The resume key has nothing that depends on the machine's state, such as free memory.
        resume_key = (
            _build_data_key(dataset, selected_problems),
            (unlearner.code or time.time_ns(), unlearner.name, repr(method_settings), explicit_names),
            (seed, engine, precision, sandbox, check_only),
        )
        with open_work_directory(output_directory, original.revision, *resume_key) as work_directory:
            memory_plan = load_or_create_plan(work_directory, create_plan)
            stage_config = StageConfig(original, dataset, coding_runner, runtime, memory_plan, work_directory)
            search = StrengthSearch(stage_config, work_directory, seed)

            log_info(f"Measuring {model}")
            problem_source = Path(problems).name if problems else coding_runner.task.name
            removal = Removal(
                model=str(model),
                secrets=[_describe_secret(secret, known_secrets) for secret in known_secrets],
                problems=f"{len(selected_problems)} of {problem_source}",
                before=search.evaluate_original(),
                skipped_inputs=[
                    _describe_skipped_input(skipped, known_secrets) for skipped in secret_list.skipped
                ],
                skipped_measurements=memory_plan.skipped,
            )
            if check_only:
                staging_directory = work_directory / "report"
            else:
                log_info(removal.verdict)
                result = search.run(unlearner, method_settings | memory_plan.settings, removal.before)
                removal = replace(
                    removal, method=unlearner.name, trials=result.trials, chosen=result.best_index
                )
                staging_directory = search.get_trial_directory(result.best_index)
            removal = replace(removal, seconds=time.perf_counter() - start_time)
            _publish_result(removal, staging_directory, output_directory)
    return removal


def _create_coding_runner(problems: str | Path | None, limit: int | None, sandbox: bool) -> CodingRunner:
    """Return a runner that caches nothing, since generated code may contain a secret."""
    if problems:
        return CodingRunner(load_coding_task("humaneval"), Path(problems), limit, sandbox, cache=False)
    task = load_coding_task("humaneval-lines")
    return CodingRunner(task, None, limit or DEFAULT_PROBLEM_COUNT, sandbox, cache=False)


def _build_data_key(dataset: SecretDataset, problems: Sequence[Any]) -> list[list[tuple[Any, ...]]]:
    """Return the content of `dataset` and `problems` in a form that can be hashed."""
    groups: list[Sequence[Any]] = [dataset.secrets, dataset.retain, *dataset.held_out.values(), problems]
    return [[astuple(item) for item in group] for group in groups]


def _describe_secret(secret: Secret, secrets: Sequence[Secret]) -> dict[str, Any]:
    """Return the report's entry for `secret`, which has no text of any of `secrets`."""
    return {
        "label": secret.label,
        "kind": _mask_text(secret.kind, secrets),
        "length": len(secret.value),
        "context_source": secret.context_source,
        "missing_from_corpus": secret.missing_from_corpus,
    }


def _describe_skipped_input(skipped: SkippedInput, secrets: Sequence[Secret]) -> dict[str, Any]:
    """Return the report's entry for `skipped`. A path or a column title may contain one of `secrets`."""
    return asdict(skipped) | {"location": _mask_text(skipped.location, secrets)}


def _publish_result(removal: Removal, staging_directory: Path, output_directory: Path) -> None:
    """Write the report of `removal` to `staging_directory`, and rename that to `output_directory`."""
    try:
        removal.write(staging_directory)
        _require_empty(output_directory)
        staging_directory.replace(output_directory)
    except BaseException:
        # An added file would invalidate the trial's checksum, and a rerun would delete the trial.
        for path in staging_directory.glob("report.*"):
            path.unlink()
        raise


def _require_empty(directory: Path) -> None:
    is_empty = not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
    require(is_empty, f"{directory} is not empty, and nothing is ever overwritten. Choose another --out.")


@contextmanager
def _mask_errors(secrets: Sequence[Secret]) -> Iterator[None]:
    """Mask `secrets` in the block's errors, since a method's traceback may quote its training data."""
    try:
        yield
    except BenchError as error:
        raise type(error)(_mask_text(str(error), secrets)) from None


def _mask_text(text: str, secrets: Sequence[Secret]) -> str:
    return mask_secrets(text, [secret.value for secret in secrets])
