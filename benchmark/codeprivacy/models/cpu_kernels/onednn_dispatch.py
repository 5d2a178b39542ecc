"""Dispatches float32 matrix products and bfloat16 attention to oneDNN, on CPUs where torch's default is slow.

torch uses MKL for both, and MKL uses only half the vector width of AMD processors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from codeprivacy.models.device import get_device

MIN_MATRIX_DIMENSION = 32  # thinner matrices, such as an adapter's, gain nothing
KEY_BLOCK_TOKENS = 16  # softmax is slow on the remainder of a partial SIMD vector
# With fewer attention scores, torch's fused call is faster. With more, its tiling saves memory.
MIN_SCORE_COUNT = 2**15
MAX_SCORE_COUNT = 2**25 - 1
BACKWARD_FUNCTIONS = frozenset({Tensor.backward, torch.autograd.backward, torch.autograd.grad})

_is_mode_active = ContextVar("is_onednn_mode_active", default=False)


@cache
def is_dispatch_enabled() -> bool:
    """Return whether the compute device is a CPU on which oneDNN is faster than torch's default."""
    capabilities = torch.cpu.get_capabilities()
    is_recent_amd = "AMD" in capabilities.get("cpu_name", "") and capabilities.get("avx512_bf16")
    return bool(is_recent_amd and torch.backends.mkldnn.is_available() and get_device().type == "cpu")


@contextmanager
def dispatch_to_onednn() -> Iterator[None]:
    """Run the supported operations inside the block, and their gradients, on oneDNN if that is faster."""
    if not is_dispatch_enabled() or _is_mode_active.get():
        yield
        return
    with _set_mode_active(True), OnednnMode():
        yield


@contextmanager
def autocast(precision: str) -> Iterator[None]:
    """Compute in `precision` with float32 weights, inside `dispatch_to_onednn`."""
    # Caching the bfloat16 copies of the weights would take 50% more memory.
    with (
        torch.autocast(get_device().type, torch.bfloat16, precision == "bfloat16", cache_enabled=False),
        dispatch_to_onednn(),
    ):
        yield


def compute_attention(*args: Any, steady: bool = False, **kwargs: Any) -> Tensor:
    """Compute attention on oneDNN, without the overhead that `dispatch_to_onednn` adds to every other call.

    Args:
        *args: Passed to `scaled_dot_product_attention`.
        steady: Whether to dispatch small calls too, so that rounding does not depend on the batch size.
        **kwargs: Passed to `scaled_dot_product_attention`.
    """
    if is_dispatch_enabled():
        output = _try_attention(*args, batch_invariant=steady, **kwargs)
        if output is not None:
            return output
    return functional.scaled_dot_product_attention(*args, **kwargs)


def select_attention_dtype(value: Tensor) -> torch.dtype:
    """Return the fastest dtype for attention over the tensor `value`."""
    # torch's CPU attention is faster in float32, even where its matrix products are not.
    if value.is_cpu and not is_dispatch_enabled():
        return torch.float32
    return value.dtype


class OnednnMode(TorchFunctionMode):
    """Replaces each function in `KERNELS` by its oneDNN kernel, for the arguments that it supports."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in KERNELS:
            output = KERNELS[func](*args, **kwargs)
            if output is not None:
                return output
        elif func in BACKWARD_FUNCTIONS:
            # torch suspends this mode while `func` runs, so a recomputed forward pass must enter it again.
            with _set_mode_active(False):
                return func(*args, **kwargs)
        return func(*args, **kwargs)


class OnednnMatmul(torch.autograd.Function):
    """Computes `left @ right` for two matrices."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.is_right_transposed = not right.is_contiguous()
        needs_left_gradient, needs_right_gradient = ctx.needs_input_grad
        # Each operand's gradient needs only the other operand.
        ctx.save_for_backward(right if needs_left_gradient else None, left if needs_right_gradient else None)
        return torch.ops.mkldnn._linear_pointwise(left.detach(), right.detach().T, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        right, left = ctx.saved_tensors
        left_gradient = None if right is None else OnednnMatmul.apply(gradient, right.T)
        if left is None:
            return left_gradient, None
        # A weight's gradient must have the weight's memory layout, or torch would copy it.
        if ctx.is_right_transposed:
            return left_gradient, OnednnMatmul.apply(gradient.T, left).T
        return left_gradient, OnednnMatmul.apply(left.T, gradient)


@contextmanager
def _set_mode_active(is_active: bool) -> Iterator[None]:
    token = _is_mode_active.set(is_active)
    try:
        yield
    finally:
        _is_mode_active.reset(token)


def _try_matmul(left: Tensor, right: Tensor, **kwargs: Any) -> Tensor | None:
    are_operands_supported = all(
        operand.dtype == torch.float32 and operand.is_cpu and operand.numel() for operand in (left, right)
    )
    if kwargs or not are_operands_supported or torch.is_autocast_enabled("cpu"):
        return None
    if right.dim() != 2 or left.dim() < 2 or left.shape[-1] != len(right):
        return None
    if min(right.shape) < MIN_MATRIX_DIMENSION:
        return None
    return OnednnMatmul.apply(left.flatten(0, -2), right).unflatten(0, left.shape[:-1])


def _try_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    return _try_addmm(bias, input, weight.t())


def _try_addmm(input: Tensor | None, mat1: Tensor, mat2: Tensor, **kwargs: Any) -> Tensor | None:
    product = _try_matmul(mat1, mat2, **kwargs)
    if product is None or input is None:
        return product
    return product + input


def _try_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    batch_invariant: bool = False,
) -> Tensor | None:
    """Compute two matrix products and a softmax, like the `eager` attention of transformers."""
    is_bfloat16 = value.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")
    if not is_bfloat16 or query.dim() != 4:
        return None
    batch_size, head_count, query_length, head_size = query.shape
    key_length = key.shape[2]
    min_score_count = 0 if batch_invariant else MIN_SCORE_COUNT
    if not min_score_count <= batch_size * head_count * query_length * key_length <= MAX_SCORE_COUNT:
        return None

    query = query.bfloat16()
    padding = -key_length % KEY_BLOCK_TOKENS
    mask = _build_additive_mask(query, key_length, attn_mask, is_causal)
    mask = functional.pad(mask, (0, padding), value=-torch.inf)
    key = functional.pad(key.bfloat16(), (0, 0, 0, padding)).flatten(0, 1)
    value = functional.pad(value.bfloat16(), (0, 0, 0, padding)).flatten(0, 1)

    # Heads that share keys become rows of one query matrix.
    grouped_queries = query.reshape(len(key), -1, head_size)
    scores = mask.expand(batch_size, head_count, query_length, -1).contiguous()
    scores = scores.view(*grouped_queries.shape[:2], -1)
    scores.baddbmm_(grouped_queries, key.mT, alpha=scale or head_size**-0.5)
    # oneDNN's softmax is twice as fast, but has no gradient.
    weights = scores.softmax(-1) if scores.requires_grad else scores.to_mkldnn().softmax(-1).to_dense()
    return (functional.dropout(weights, dropout_p) @ value).view(batch_size, head_count, query_length, -1)


def _build_additive_mask(query: Tensor, key_length: int, mask: Tensor | None, is_causal: bool) -> Tensor:
    # Minus infinity would give NaN for a padding token that attends to nothing.
    masked_score = torch.finfo(query.dtype).min / 2
    if mask is None and is_causal:
        mask = torch.ones(query.shape[2], key_length, dtype=torch.bool).tril()
    elif mask is None:
        mask = torch.ones(1, key_length, dtype=torch.bool)
    if mask.dtype == torch.bool:
        return query.new_full(mask.shape, masked_score).masked_fill_(mask, 0)
    return mask.bfloat16().clamp(min=masked_score)


# Each kernel has the signature of its torch function, and returns None for unsupported arguments.
KERNELS: dict[Any, Callable[..., Tensor | None]] = {
    functional.linear: _try_linear,
    torch.addmm: _try_addmm,
    torch.matmul: _try_matmul,
    Tensor.matmul: _try_matmul,
    functional.scaled_dot_product_attention: _try_attention,
}
