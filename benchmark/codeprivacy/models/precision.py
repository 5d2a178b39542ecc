"""Resolves `precision="auto"` for given models: bfloat16 only where it reproduces float32."""

from collections.abc import Mapping, Sequence

import numpy as np

from codeprivacy.core.errors import BenchError
from codeprivacy.core.progress import log_info
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import resolve_precision
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.models.precision_probe import (
    PrecisionComparison,
    fits_in_memory,
    probe_embeddings,
    probe_generator,
    probe_masked_tokens,
)

# docs/precision.md has the measurements behind these limits.
MAX_LOG_PROB_ERROR_NATS = 0.1
MAX_RELATIVE_ERROR = 0.05  # independent noise of this size leaves a correlation of 0.999


def select_precision(precision: str, checkpoint: Checkpoint, device_count: int = 1) -> str:
    """Return the precision for one generator.

    Args:
        precision: `auto`, or an explicit precision, which is returned unchanged.
        checkpoint: The generator.
        device_count: The number of GPUs that its weights are sharded over.
    """
    return select_scoring_precisions(precision, {"target": checkpoint}, device_count)["target"]


def select_scoring_precisions(
    precision: str, models: Mapping[str, Checkpoint | EncoderCheckpoint], device_count: int = 1
) -> dict[str, str]:
    """Return a precision for each of the models whose log-probabilities a run compares.

    Args:
        precision: `auto`, or an explicit precision, which then applies to all.
        models: Generators or masked language models by role. The others calibrate the role `target`.
        device_count: The number of GPUs that a model's weights are sharded over.
    """
    precisions = dict.fromkeys(models, resolve_precision(precision))
    if not _needs_probe(precision):
        return precisions

    comparisons = {
        role: probe_generator(model) if isinstance(model, Checkpoint) else probe_masked_tokens(model)
        for role, model in models.items()
    }

    def fall_back_to_float32(role: str, reason: str) -> None:
        if precisions[role] == "float32":
            return
        model = models[role]
        name = model.name if isinstance(model, Checkpoint) else model.checkpoint.name
        _require_float32_fits(name, comparisons[role], reason, device_count)
        log_info(f"Using float32 for {name}: {reason}.")
        precisions[role] = "float32"

    for role, comparison in comparisons.items():
        if not comparison.error <= MAX_LOG_PROB_ERROR_NATS:  # also true of NaN
            fall_back_to_float32(
                role, f"bfloat16 changes its log-probabilities by {comparison.error:.2f} nats per token"
            )

    # A fine-tuned model is so close to its base that a small error can dominate their difference.
    for role in models:
        if role == "target" or "target" not in models:
            continue
        # The smaller model is the cheaper one to run in float32, and that may be enough.
        for candidate in sorted((role, "target"), key=lambda key: comparisons[key].float32_bytes):
            if not _is_calibration_accurate(comparisons, precisions, role):
                fall_back_to_float32(
                    candidate, f"bfloat16 distorts the difference between the target and the {role}"
                )
    return precisions


def select_embedding_precision(precision: str, encoders: Sequence[EncoderCheckpoint]) -> str:
    """Return one precision for `encoders` and for the models that a run trains from them.

    Args:
        precision: `auto`, or an explicit precision, which is returned unchanged.
        encoders: The models whose embeddings the run compares.
    """
    if not _needs_probe(precision):
        return resolve_precision(precision)
    for encoder in encoders:
        error = probe_embeddings(encoder).error
        if not error <= MAX_RELATIVE_ERROR:  # also true of NaN
            name = encoder.checkpoint.name
            log_info(
                f"Using float32: bfloat16 changes the embeddings of {name} by {error:.0%} of their spread."
            )
            return "float32"
    return "bfloat16"


def describe_precisions(precisions: Mapping[str, str]) -> dict[str, str]:
    """Return a record's environment keys for `precisions`, which are by role.

    `precision` is the first role's. Each role that differs from it adds `<role>_precision`.
    """
    main_precision = next(iter(precisions.values()))
    role_keys = {f"{role}_precision": value for role, value in precisions.items() if value != main_precision}
    return {"precision": main_precision} | role_keys


def _needs_probe(precision: str) -> bool:
    return precision == "auto" and resolve_precision(precision) == "bfloat16"


def _is_calibration_accurate(
    comparisons: Mapping[str, PrecisionComparison], precisions: Mapping[str, str], role: str
) -> bool:
    target_scores = comparisons["target"].scores
    other_scores = comparisons[role].scores
    expected = np.subtract(target_scores["float32"], other_scores["float32"])
    actual = np.subtract(target_scores[precisions["target"]], other_scores[precisions[role]])
    return bool(np.std(actual - expected) <= MAX_RELATIVE_ERROR * np.std(expected))


def _require_float32_fits(name: str, comparison: PrecisionComparison, reason: str, device_count: int) -> None:
    if not fits_in_memory(comparison.float32_bytes, device_count):
        raise BenchError(
            f"precision='auto' needs float32 for {name}: {reason}. "
            f"Its {comparison.float32_bytes / 2**30:.1f} GB of float32 weights do not fit on this device.\n"
            "Use a device with more memory, or accept the error with --precision bfloat16."
        )
