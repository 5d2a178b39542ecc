"""Causal attention, shared by sequence packing and continuous batching."""

from typing import Any

from torch import Tensor, nn

from codeprivacy.models.cpu_kernels import compute_attention

UNSUPPORTED_OPTIONS = ("softcap", "s_aux", "position_bias")


class UnsupportedAttentionError(Exception):
    """The model needs an attention feature that this package does not implement."""


def needs_unsupported_attention(module: nn.Module, options: dict[str, Any]) -> bool:
    """Return whether the attention layer `module`, called with `options`, needs an unsupported feature."""
    # Some models express their sliding window only in the mask.
    configured_window = getattr(getattr(module, "config", None), "sliding_window", None)
    if configured_window and "sliding_window" not in options:
        return True
    return any(options.get(name) is not None for name in UNSUPPORTED_OPTIONS)


def compute_causal_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None, steady: bool = False
) -> Tensor:
    """Return the attention output, in the shape of `query`.

    Args:
        query: Of shape (batch, heads, tokens, head size).
        key: May have fewer heads than `query`, for grouped-query attention.
        value: Has as many heads as `key`.
        mask: The positions that each query attends to, or None for a causal mask.
        scale: The multiplier of the scores, or None for the inverse square root of the head size.
        steady: Whether to use one CPU kernel at every size, so that rounding does not depend on the batch.
    """
    if mask is not None and query.is_cuda:
        # The fast CUDA kernels support a mask or grouped queries, but not both.
        key = key.repeat_interleave(query.shape[1] // key.shape[1], dim=1)
        value = value.repeat_interleave(query.shape[1] // value.shape[1], dim=1)
    return compute_attention(
        query,
        key,
        value,
        mask,
        is_causal=mask is None,
        scale=scale,
        enable_gqa=query.shape[1] != key.shape[1],
        steady=steady,
    )
