"""Finds a model's transformer blocks, and reads an encoder's intermediate outputs."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from torch import Tensor, nn

from codeprivacy.core.errors import BenchError
from codeprivacy.models.cpu_kernels import dispatch_to_onednn


class _StopForwardPass(Exception):
    """Ends a forward pass after the last requested layer."""


def compute_layer_outputs(
    model: Any, token_ids: Tensor, attention_mask: Tensor, layers: Sequence[int]
) -> list[Tensor]:
    """Return the hidden states after each of `layers`, without running any deeper layer.

    Args:
        model: An encoder without a head.
        token_ids: A padded batch.
        attention_mask: False on the padding.
        layers: Layer numbers, counted from 1.
    """
    last_layer = model.config.num_hidden_layers
    outputs: dict[int, Tensor] = {}

    def record_output(layer: int, _module: nn.Module, _inputs: object, output: Any) -> None:
        outputs[layer] = output[0] if isinstance(output, tuple) else output
        if layer == max(layers):
            raise _StopForwardPass

    with ExitStack() as hooks, suppress(_StopForwardPass), dispatch_to_onednn():
        for layer in set(layers) - {last_layer}:
            block = get_blocks(model)[layer - 1]
            hooks.enter_context(block.register_forward_hook(partial(record_output, layer)))
        outputs[last_layer] = model(input_ids=token_ids, attention_mask=attention_mask).last_hidden_state
    return [outputs[layer] for layer in layers]


def get_text_decoder(model: Any) -> Any:
    """Return `model` without its head and, if it is multimodal, without its other encoders."""
    return getattr(model.base_model, "language_model", model.base_model)


def get_blocks(model: Any) -> nn.ModuleList:
    """Return the transformer blocks of `model`, or of its text decoder if it is multimodal."""
    if hasattr(model.config, "text_config"):
        model = get_text_decoder(model)
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return module
    raise BenchError(
        f"the layers of {type(model).__name__} share weights, so only the last one's output is available."
    )
