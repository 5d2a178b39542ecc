"""Estimates a model's memory use from its config alone, and decides which settings fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require
from codeprivacy.models.checkpoints import HINT, Checkpoint
from codeprivacy.models.device import get_device, get_free_gpu_bytes
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.models.experts import unfuse_experts
from codeprivacy.models.loading import wrap_loading_errors
from codeprivacy.models.tokenization import PASS_TOKENS
from codeprivacy.training.kfac import find_mlp_output_layers

FLOAT32_BYTES = 4
ACTIVATIONS_PER_BLOCK = 24  # vectors of the hidden size that a block stores for each token
LOGIT_COPIES = 2
INFERENCE_OVERHEAD_FACTOR = 1.15  # memory for a forward pass without gradients, relative to the weights
DEFAULT_LORA_RANK = 16
MIN_BLOCK_FRACTION = 0.1
MAX_DEVICE_COUNT = 16
SEQUENCE_LENGTH_STEP_TOKENS = 16


@dataclass(frozen=True)
class MemoryEstimate:
    """The components of a causal language model's memory use in float32.

    Attributes:
        weight_bytes: One copy of the weights.
        activation_bytes: The activations and logits of one forward pass with gradients.
        curvature_bytes: What `erase` or `excise` adds if it edits every block.
        unsharded_bytes: What each FSDP process holds in full: the weights outside the blocks, two blocks,
            and one forward pass with activation checkpointing.
    """

    weight_bytes: int
    activation_bytes: int
    curvature_bytes: int
    unsharded_bytes: int

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """Return the estimate for `checkpoint`, without loading its weights."""
        config = checkpoint.config
        with wrap_loading_errors(checkpoint.name, HINT), torch.device("meta"):
            model = checkpoint.create_untrained()
        with unfuse_experts(model):
            shapes = [layer.weight.shape for layer in find_mlp_output_layers(model)]
        hidden_size = config.hidden_size
        block_count = config.num_hidden_layers
        logit_count = LOGIT_COPIES * config.vocab_size
        parameter_count = model.num_parameters()

        activation_count = PASS_TOKENS * (ACTIVATIONS_PER_BLOCK * hidden_size * block_count + logit_count)
        # Two covariances, the gradient, the step, and the raw and preconditioned counterweights.
        curvature_count = sum(rows**2 + columns**2 + 4 * rows * columns for rows, columns in shapes)
        gathered_count = 5 * config.vocab_size * hidden_size + 2 * parameter_count // block_count
        checkpointed_count = PASS_TOKENS * ((ACTIVATIONS_PER_BLOCK + block_count) * hidden_size + logit_count)
        return cls(
            weight_bytes=FLOAT32_BYTES * parameter_count,
            activation_bytes=FLOAT32_BYTES * activation_count,
            curvature_bytes=FLOAT32_BYTES * curvature_count,
            unsharded_bytes=FLOAT32_BYTES * (gathered_count + checkpointed_count),
        )

    @property
    def min_training_bytes(self) -> int:
        """The weights and activations, which any training needs."""
        return self.weight_bytes + self.activation_bytes

    @property
    def lora_training_bytes(self) -> int:
        """The model, its reference model and the activations."""
        return 2 * self.weight_bytes + self.activation_bytes

    @property
    def full_training_bytes(self) -> int:
        """As for LoRA, plus the gradients, AdamW's two moments and the last accepted weights."""
        return 6 * self.weight_bytes + self.activation_bytes

    def estimate_inference_bytes(self, precision: str) -> float:
        """Return the memory for a forward pass without gradients in `precision`."""
        float32_bytes = INFERENCE_OVERHEAD_FACTOR * self.weight_bytes
        return float32_bytes if precision == "float32" else float32_bytes / 2

    def estimate_kfac_bytes(self, block_fraction: float) -> float:
        """Return the memory for a K-FAC edit of `block_fraction` of the blocks."""
        return self.min_training_bytes + block_fraction * self.curvature_bytes

    def estimate_sharded_bytes(self, process_count: int) -> int:
        """Return the device memory for each of `process_count` FSDP processes."""
        # The last accepted weights are on the CPU.
        return 5 * self.weight_bytes // process_count + self.unsharded_bytes

    def estimate_training_bytes(self, settings: Mapping[str, Any], process_count: int = 1) -> float:
        """Return the memory per device that a method with `settings` needs on `process_count` processes."""
        if "blocks" in settings:
            return self.estimate_kfac_bytes(settings["blocks"])
        if settings.get("lora_rank"):
            return self.lora_training_bytes
        if process_count <= 1:
            return self.full_training_bytes
        if get_device().type == "cuda":
            return self.estimate_sharded_bytes(process_count)
        return process_count * self.estimate_sharded_bytes(process_count)

    def select_lora_rank(self, free_bytes: int) -> int:
        """Return 0 if all parameters can be trained in `free_bytes`, or else the default LoRA rank."""
        return 0 if self.full_training_bytes <= free_bytes else DEFAULT_LORA_RANK

    def select_block_fraction(self, free_bytes: int) -> float:
        """Return the largest fraction of blocks, in tenths, whose K-FAC edit fits in `free_bytes`.

        The result exceeds 1 if there is memory to spare.

        Raises:
            BenchError: If not even `MIN_BLOCK_FRACTION` fits.
        """
        require_model_fits(self.estimate_kfac_bytes(MIN_BLOCK_FRACTION), free_bytes)
        block_fraction = (free_bytes - self.min_training_bytes) / self.curvature_bytes
        return int(10 * block_fraction) / 10

    def require_fits(self, description: str, settings: Mapping[str, Any], process_count: int) -> None:
        """Raise an error that lists the alternatives if a training job does not fit in free memory.

        Args:
            description: The job's name in the error message.
            settings: The method's settings, of which `blocks` and `lora_rank` matter.
            process_count: The number of FSDP processes.
        """
        require(
            get_device().type != "cuda" or process_count <= get_device_count(),
            f"processes is {process_count}, and this machine has {get_device_count()} GPUs. "
            "Lower --set processes.",
        )
        free_bytes = get_free_bytes()
        required_bytes = self.estimate_training_bytes(settings, process_count)
        if required_bytes > free_bytes:
            alternatives = self._list_alternatives(settings, free_bytes)
            raise _build_memory_error(description, required_bytes, free_bytes, alternatives)

        # Each process loads the whole model before it keeps only its shard.
        loading_bytes = (process_count + 1) * self.weight_bytes
        free_host_bytes = psutil.virtual_memory().available
        require(
            loading_bytes <= free_host_bytes,
            f"{description} needs about {format_gigabytes(loading_bytes)} of main memory to load, "
            f"and {format_gigabytes(free_host_bytes)} is free.",
        )

    def _list_alternatives(self, settings: Mapping[str, Any], free_bytes: int) -> list[str]:
        alternatives = []
        if "lora_rank" in settings and get_device().type == "cuda":
            for device_count in range(2, MAX_DEVICE_COUNT + 1):
                if self.estimate_sharded_bytes(device_count) <= free_bytes:
                    alternatives.append(f"{device_count} GPUs of this size")
                    break
        if "lora_rank" in settings and self.lora_training_bytes <= free_bytes:
            alternatives.append(f"--set lora_rank={DEFAULT_LORA_RANK}, with ten times the rate")
        if "blocks" in settings and self.min_training_bytes < free_bytes:
            alternatives.append("a lower --set blocks")
        return alternatives


def require_model_fits(required_bytes: float, free_bytes: int) -> None:
    """Raise an error if `required_bytes`, which no setting can reduce, exceeds `free_bytes`."""
    require(
        required_bytes <= free_bytes,
        f"{describe_memory_shortfall('this model', required_bytes, free_bytes)}. Use a larger machine.",
    )


def require_encoder_fits(target: EncoderCheckpoint, base: EncoderCheckpoint | None, batch_size: int) -> None:
    """Raise an error that lists the alternatives if a membership run does not fit in free memory.

    Args:
        target: The attacked encoder.
        base: The initial weights of the shadow and calibration models, or None if the run trains none.
        batch_size: The number of sequences in a training step.
    """
    free_bytes = get_free_bytes()
    weight_bytes = FLOAT32_BYTES * target.load(weights=False).num_parameters()
    bytes_per_token = 0
    if base:
        # The shadow model with its gradients and moments, and the control and calibration models.
        weight_bytes += 7 * FLOAT32_BYTES * base.load(weights=False).num_parameters()
        activation_count = ACTIVATIONS_PER_BLOCK * base.config.hidden_size * base.depth
        bytes_per_token = FLOAT32_BYTES * batch_size * activation_count
    required_bytes = weight_bytes + bytes_per_token * target.max_tokens
    if required_bytes <= free_bytes:
        return

    alternatives = []
    if bytes_per_token:
        max_tokens = (free_bytes - weight_bytes) // bytes_per_token
        max_tokens -= max_tokens % SEQUENCE_LENGTH_STEP_TOKENS
        if max_tokens > 0:
            alternatives.append(f"--set max_tokens={max_tokens}")
    raise _build_memory_error("this run", required_bytes, free_bytes, alternatives)


def describe_memory_shortfall(subject: str, required_bytes: float, free_bytes: int) -> str:
    """Return a clause saying that `subject` needs `required_bytes` and has only `free_bytes`."""
    required_size = format_gigabytes(required_bytes)
    return f"{subject} needs about {required_size}, and {format_gigabytes(free_bytes)} is free"


def format_gigabytes(byte_count: float) -> str:
    """Format `byte_count` in whole gigabytes."""
    return f"{byte_count / 2**30:.0f} GB"


def get_device_count() -> int:
    """Return the number of GPUs, or 1 if there are none."""
    return max(1, torch.cuda.device_count())


def get_free_bytes() -> int:
    """Return the free memory of the compute device."""
    if get_device().type == "cuda":
        return get_free_gpu_bytes()
    return psutil.virtual_memory().available


def _build_memory_error(
    subject: str, required_bytes: float, free_bytes: int, alternatives: list[str]
) -> BenchError:
    fixes = [*alternatives, f"a device with {format_gigabytes(required_bytes)}"]
    return BenchError(
        f"{describe_memory_shortfall(subject, required_bytes, free_bytes)}.\n"
        f"It would fit with {'; or '.join(fixes)}."
    )
