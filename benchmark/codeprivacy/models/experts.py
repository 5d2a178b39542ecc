"""Exposes the fused 3-D weights of a mixture-of-experts model as one linear layer per matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from codeprivacy.core.validation import require
from codeprivacy.models.layers import get_text_decoder


class UnfusedExperts(nn.Module):
    """Computes the same function as `fused`, with linear layers whose weights are views of its tensors."""

    def __init__(self, fused: Any) -> None:
        super().__init__()
        self.has_gate = getattr(fused, "has_gate", True)
        self.activation = fused._apply_gate if self.has_gate else fused.act_fn
        self.input_layers = _create_linear_views(fused, "gate_up_proj" if self.has_gate else "up_proj")
        self.output_layers = _create_linear_views(fused, "down_proj")

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Sum the outputs of each token's experts in `top_k_index`, weighted by `top_k_weights`."""
        total = torch.zeros_like(hidden_states)
        # An expert with no tokens runs too, so that its gradient is zero instead of None.
        for index, input_layer in enumerate(self.input_layers):
            tokens, ranks = torch.where(top_k_index == index)
            output = self.output_layers[index](self.activation(input_layer(hidden_states[tokens])))
            weighted = output * top_k_weights[tokens, ranks, None]
            total.index_add_(0, tokens, weighted.to(total.dtype))
        return total


@contextmanager
def unfuse_experts(model: Any) -> Iterator[bool]:
    """Replace the experts of `model` with `UnfusedExperts` until exit, and yield whether it has any.

    In-place updates of the linear layers change the fused tensors. A dense model is unchanged.
    """
    fused_modules = {name: module for name, module in model.named_modules() if _is_fused(module)}
    for name, module in fused_modules.items():
        model.set_submodule(name, UnfusedExperts(module))
    try:
        yield bool(fused_modules)
    finally:
        for name, module in fused_modules.items():
            model.set_submodule(name, module)


def require_supported_experts(model: Any, operation: str) -> None:
    """Inside `unfuse_experts`, refuse `operation` if it would skip routed experts of `model`."""
    decoder = get_text_decoder(model)
    modules = decoder.named_modules()
    prefixes = tuple(f"{name}." for name, module in modules if isinstance(module, UnfusedExperts))
    for name, weight in decoder.named_parameters():
        is_routed = ".experts." in name or (weight.dim() == 3 and name.endswith("_linear.weight"))
        require(
            not is_routed or name.startswith(prefixes),
            f"{operation} does not support the expert weight {name} of {type(model).__name__}. "
            "Use an architecture that docs/models.md lists.",
        )


def _is_fused(module: nn.Module) -> bool:
    """Whether `module` implements the experts interface of transformers, with no extra normalization."""
    return (
        hasattr(module, "is_transposed")
        and isinstance(getattr(module, "down_proj", None), nn.Parameter)
        and not getattr(module, "has_post_expert_norm", False)
    )


def _create_linear_views(fused: Any, name: str) -> nn.ModuleList:
    """Return a linear layer for each expert's slice of the parameter `name` of `fused`."""
    parameter = getattr(fused, name)
    layers = nn.ModuleList()
    for index in range(len(parameter)):
        weight = parameter.data[index].T if fused.is_transposed else parameter.data[index]
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        layer.weight = nn.Parameter(weight, parameter.requires_grad)
        if fused.has_bias:
            layer.bias = nn.Parameter(getattr(fused, f"{name}_bias").data[index], parameter.requires_grad)
        layers.append(layer)
    return layers
