"""Prepacks a frozen model's weight matrices for oneDNN, and fuses each with the activation after it.

`nn.Linear` reorders its matrix on every call, which for a few rows takes as long as the multiplication.
"""

import platform
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.pytorch_utils import Conv1D

from codeprivacy.models.device import are_outputs_close, resolve_precision

TYPICAL_ROW_COUNT = 64
SAMPLE_TOKEN_IDS = range(10, 18)
# oneDNN's name and algorithm for each activation.
NO_ACTIVATION = ("none", "")
FUSABLE_ACTIVATIONS = {
    activations.GELUActivation: ("gelu", "none"),
    activations.GELUTanh: ("gelu", "tanh"),
    activations.NewGELUActivation: ("gelu", "tanh"),
    activations.SiLUActivation: ("swish", ""),
}


class PackedLinear(nn.Module):
    """An inference-only linear layer with `weight` in oneDNN's layout, `bias`, and a fused activation."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        contiguous_weight = weight.detach().contiguous()
        self.packed_weight = torch.ops.mkldnn._reorder_linear_weight(contiguous_weight, TYPICAL_ROW_COUNT)
        self.bias = bias
        self.activation = NO_ACTIVATION
        # Some models read the dtype and device of a layer's weight. Using its values would fail.
        self.weight = weight.new_empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer and its activation to `inputs`."""
        if inputs.numel() == inputs.shape[-1]:
            # The single-row kernel is no faster and rounds differently, so text would depend on batch size.
            return self.forward(torch.stack([inputs, inputs]))[0]
        name, algorithm = self.activation
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed_weight, self.bias, name, [], algorithm)


@dataclass(frozen=True)
class _ForwardTrace:
    """What one forward pass called.

    Attributes:
        layer_names: The linear layers that were called. A layer whose weight is only read must not change.
        layer_by_activation: For each activation module, the linear layer whose output it receives.
        output: The model's output.
    """

    layer_names: set[str]
    layer_by_activation: dict[str, str]
    output: Tensor


def pack_generator_weights(model: Any) -> None:
    """Apply `pack_weights` to the causal language model `model`."""

    def compute_log_probs() -> Tensor:
        return model(torch.tensor([SAMPLE_TOKEN_IDS]), use_cache=False).logits.float().log_softmax(-1)

    pack_weights(model, compute_log_probs)


def pack_encoder_weights(model: Any) -> None:
    """Apply `pack_weights` to the encoder `model`."""
    pack_weights(model, lambda: model(input_ids=torch.tensor([SAMPLE_TOKEN_IDS]))[0])


@torch.no_grad()
def pack_weights(model: Any, run_sample: Callable[[], Tensor]) -> None:
    """Replace linear layers by `PackedLinear`, if that is faster on this device.

    Args:
        model: Is changed in place, and cannot be trained or saved afterwards.
        run_sample: Runs `model` on a few tokens, and returns its output.
    """
    if not _benefits_from_packing(model):
        return
    trace = _trace_forward_pass(model, run_sample)
    for name in trace.layer_names:
        layer = model.get_submodule(name)
        weight = layer.weight.T if type(layer) is Conv1D else layer.weight
        model.set_submodule(name, PackedLinear(weight, layer.bias))

    original_activations = {name: model.get_submodule(name) for name in trace.layer_by_activation}
    for name, layer_name in trace.layer_by_activation.items():
        model.get_submodule(layer_name).activation = FUSABLE_ACTIVATIONS[type(original_activations[name])]
        model.set_submodule(name, nn.Identity())
    # Fusing is wrong for a model that also uses a layer's output before the activation.
    if original_activations and not are_outputs_close(run_sample(), trace.output, model.dtype):
        for name, layer_name in trace.layer_by_activation.items():
            model.get_submodule(layer_name).activation = NO_ACTIVATION
            model.set_submodule(name, original_activations[name])


def _benefits_from_packing(model: Any) -> bool:
    has_onednn = platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
    has_native_dtype = model.dtype == torch.float32 or resolve_precision("auto") == "bfloat16"
    if not (has_onednn and has_native_dtype and model.device.type == "cpu"):
        return False
    return not any(type(module) is PackedLinear for module in model.modules())


def _trace_forward_pass(model: Any, run_sample: Callable[[], Tensor]) -> _ForwardTrace:
    layer_by_output: dict[Tensor, str] = {}
    layer_by_activation: dict[str, str] = {}

    def record_call(name: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if type(module) not in FUSABLE_ACTIVATIONS:
            layer_by_output[output] = name
        elif inputs[0] in layer_by_output:
            layer_by_activation[name] = layer_by_output[inputs[0]]

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if type(module) in (nn.Linear, Conv1D, *FUSABLE_ACTIVATIONS):
                hooks.enter_context(module.register_forward_hook(partial(record_call, name)))
        output = run_sample()
    return _ForwardTrace(set(layer_by_output.values()), layer_by_activation, output)
