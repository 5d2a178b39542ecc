"""Adds, preconditions, saves and loads LoRA adapters."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.models.layers import get_text_decoder

type TokenSequences = Sequence[Sequence[int]]

# Relative to the mean variance. It bounds the step along directions with little variance in the sample.
DAMPING = 0.01
WEIGHTS_FILENAME = "adapter_model.safetensors"


def add_lora(model: Any, rank: int, first_block: int = 0) -> Any:
    """Freeze a model, add an adapter in place to each matrix of its blocks, and return PEFT's wrapper.

    Args:
        model: A transformers model.
        rank: The rank of each adapter.
        first_block: The index of the first block to adapt.
    """
    layers = {layer for layer in get_text_decoder(model).modules() if type(layer) in (nn.Linear, Conv1D)}
    target_names = []
    for name, layer in model.named_modules():
        indices = [int(part) for part in name.split(".") if part.isdigit()]
        if layer in layers and indices and indices[0] >= first_block:
            target_names.append(name)
    is_transposed = type(model.get_submodule(target_names[0])) is Conv1D
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=target_names, fan_in_fan_out=is_transposed)
    return get_peft_model(model, config).eval()


@torch.no_grad()
def compute_whiteners(model: LanguageModel, sequences: TokenSequences) -> dict[Tensor, Tensor]:
    """Multiply each LoRA A matrix by the inverse square root of its input covariance, and return those.

    A few directions have most of the input variance, and the others distinguish one name from another. Steps
    in whitened coordinates memorize faster, and affect other text less.

    Args:
        model: A model with LoRA adapters.
        sequences: The token ids on which the covariances are estimated.
    """
    whiteners = {}
    for weight, covariance in _compute_input_covariances(model, sequences).items():
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        whiteners[weight] = (eigenvectors * (eigenvalues.clamp(min=0) + DAMPING).rsqrt()) @ eigenvectors.T
        weight.copy_(weight @ whiteners[weight])
    return whiteners


@torch.no_grad()
def narrow_adapter(
    model: LanguageModel,
    kept_sequences: TokenSequences,
    suppressed_sequences: TokenSequences,
    strength: float,
) -> None:
    """Replace each LoRA matrix A by the B that minimizes |(B - A) kept|^2 + strength |B suppressed|^2.

    Args:
        model: A model with LoRA adapters.
        kept_sequences: The token ids on which the adapters should keep their effect.
        suppressed_sequences: The token ids on which they should have no effect.
        strength: The weight of the second term.
    """
    kept_covariances = _compute_input_covariances(model, kept_sequences)
    suppressed_covariances = _compute_input_covariances(model, suppressed_sequences)
    for weight, covariance in kept_covariances.items():
        covariance.diagonal().add_(DAMPING)
        total_covariance = covariance + strength * suppressed_covariances[weight]
        weight.copy_(torch.linalg.solve(total_covariance, covariance @ weight.T).T)


def save_adapter(peft_model: Any, base: Checkpoint, output_directory: Path) -> None:
    """Save the adapter of `peft_model` for `base` to `output_directory`, in float16 and PEFT's format."""
    output_directory.mkdir(parents=True)
    weights = {name: weight.half().cpu() for name, weight in get_peft_model_state_dict(peft_model).items()}
    save_file(weights, output_directory / WEIGHTS_FILENAME)
    config = peft_model.peft_config["default"]
    config_fields = {
        "r": config.r,
        "lora_alpha": config.lora_alpha,
        "fan_in_fan_out": config.fan_in_fan_out,
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "target_modules": sorted(config.target_modules),
        "base_model_name_or_path": base.name if base.commit else str(base.directory.resolve()),
        "revision": base.commit,
    }
    config_text = json.dumps(config_fields, indent=1) + "\n"
    (output_directory / "adapter_config.json").write_text(config_text, encoding="utf-8")


def load_adapter(peft_model: Any, adapter_directory: Path) -> None:
    """Load the adapter weights in `adapter_directory` into `peft_model`."""
    set_peft_model_state_dict(peft_model, load_file(adapter_directory / WEIGHTS_FILENAME))


def _compute_input_covariances(model: LanguageModel, sequences: TokenSequences) -> dict[Tensor, Tensor]:
    """Return the covariance of each LoRA A matrix's normalized inputs, scaled to a mean variance of 1."""
    sums: dict[Tensor, Tensor] = {}

    def accumulate_inputs(layer: Any, inputs: tuple[Tensor]) -> None:
        directions = nn.functional.normalize(inputs[0].flatten(0, -2).float())
        with torch.autocast(directions.device.type, enabled=False):
            sums[layer.weight] = sums.get(layer.weight, 0) + directions.T @ directions

    layers = [module.lora_A.default for module in model.module.modules() if hasattr(module, "lora_A")]
    hooks = [layer.register_forward_pre_hook(accumulate_inputs) for layer in layers]
    model.compute_hidden_states(sequences)
    for hook in hooks:
        hook.remove()
    return {weight: total / total.diag().mean() for weight, total in sums.items()}
