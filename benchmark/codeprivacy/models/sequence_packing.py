"""Runs a causal model on many sequences without padding, and computes a shared prefix only once.

The nodes of the sequences' prefix tree form one packed row. Only attention sees separate sequences, which it
gathers by index.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from codeprivacy.models.attention import (
    UnsupportedAttentionError,
    compute_causal_attention,
    needs_unsupported_attention,
)
from codeprivacy.models.batching import pad_sequences
from codeprivacy.models.cpu_kernels import select_attention_dtype
from codeprivacy.models.device import are_outputs_close

PACKED_ATTENTION_NAME = "codeprivacy-packed"
ROOT_NODE = -1


@dataclass(frozen=True)
class PackedBatch:
    """A batch of sequences as one row, with the indices that convert to and from a padded batch.

    Attributes:
        tokens: The token ids of the packed row.
        positions: The position of each packed token in its sequence.
        padded_to_packed: Of shape (sequences, maximum length): each token's index in the packed row.
        packed_to_padded: Each packed token's first index in the flattened padded batch.
        output_indices: `padded_to_packed`, flattened and without the padding.
    """

    tokens: Tensor
    positions: Tensor
    padded_to_packed: Tensor
    packed_to_padded: Tensor
    output_indices: Tensor

    @classmethod
    def from_sequences(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> Self:
        """Pack the token ids `sequences` into tensors on `device`."""
        max_length = max(map(len, sequences))
        node_by_parent_and_token: dict[tuple[int, int], int] = {}
        packed_to_padded: list[int] = []
        paths = []
        for sequence_index, sequence in enumerate(sequences):
            node = ROOT_NODE
            path = []
            for position, token in enumerate(sequence):
                node = node_by_parent_and_token.setdefault((node, token), len(packed_to_padded))
                if node == len(packed_to_padded):
                    packed_to_padded.append(sequence_index * max_length + position)
                path.append(node)
            paths.append(path)
        padded_paths = [path + [0] * (max_length - len(path)) for path in paths]
        return cls(
            tokens=torch.tensor([token for _, token in node_by_parent_and_token], device=device),
            positions=torch.tensor([index % max_length for index in packed_to_padded], device=device),
            padded_to_packed=torch.tensor(padded_paths, device=device),
            packed_to_padded=torch.tensor(packed_to_padded, device=device),
            output_indices=torch.tensor(list(chain.from_iterable(paths)), device=device),
        )


def compute_packed_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: object = None, **options: Any
) -> tuple[Tensor, None]:
    """Implement the attention interface of transformers for the `PackedBatch` in `options["packed_batch"]`.

    `query`, `key` and `value` have the shape (1, heads, tokens, head size), and the output has the shape
    (1, tokens, heads, head size).
    """
    batch: PackedBatch | None = options.get("packed_batch")
    if batch is None or needs_unsupported_attention(module, options):
        raise UnsupportedAttentionError
    batch_size, max_length = batch.padded_to_packed.shape
    dtype = select_attention_dtype(value)

    def unpack_states(states: Tensor) -> Tensor:
        padded_states = states[0].transpose(0, 1).to(dtype).index_select(0, batch.padded_to_packed.ravel())
        return padded_states.unflatten(0, (batch_size, max_length)).transpose(1, 2)

    padded_query = unpack_states(query)
    padded_key = unpack_states(key)
    padded_value = unpack_states(value)
    mask = None
    window_size = options.get("sliding_window")
    if window_size and window_size < max_length:
        mask = query.new_ones(max_length, max_length, dtype=torch.bool).tril().triu(1 - window_size)
    with torch.autocast("cpu", enabled=False):
        output = compute_causal_attention(
            padded_query, padded_key, padded_value, mask, options.get("scaling")
        )
    packed_output = output.transpose(1, 2).flatten(0, 1).index_select(0, batch.packed_to_padded)
    return packed_output[None].to(value.dtype), None


AttentionInterface.register(PACKED_ATTENTION_NAME, compute_packed_attention)


def compute_packed_states(model: Any, sequences: Sequence[Sequence[int]], layer: int | None = None) -> Tensor:
    """Return the concatenated hidden states of every token of every sequence.

    Args:
        model: A causal language model for which `supports_packing` is true.
        sequences: The token ids of each sequence.
        layer: The number of blocks to apply, or None for the final hidden states.
    """
    batch = PackedBatch.from_sequences(sequences, model.device)
    with _use_packed_attention(model):
        output = model.base_model(
            batch.tokens[None],
            position_ids=batch.positions[None],
            use_cache=False,
            output_hidden_states=layer is not None,
            packed_batch=batch,
        )
    return _get_layer_states(output, layer)[0].index_select(0, batch.output_indices)


def compute_padded_states(model: Any, sequences: Sequence[Sequence[int]], layer: int | None = None) -> Tensor:
    """Like `compute_packed_states`, with the same parameters, but with padding and for any `model`."""
    token_ids, mask = pad_sequences([torch.tensor(sequence, device=model.device) for sequence in sequences])
    output = model.base_model(
        token_ids, attention_mask=mask.long(), use_cache=False, output_hidden_states=layer is not None
    )
    return _get_layer_states(output, layer)[mask]


@torch.no_grad()
def supports_packing(model: Any) -> bool:
    """Return whether `model` computes the same hidden states from a packed batch as from a padded one."""
    sequences = [[10, 11, 12, 13, 14], [10, 11, 15], [16, 17]]
    try:
        if not model.is_backend_compatible():
            return False
        packed_states = compute_packed_states(model, sequences)
    except (UnsupportedAttentionError, RuntimeError, TypeError, ValueError, IndexError):
        return False
    return are_outputs_close(packed_states, compute_padded_states(model, sequences), model.dtype)


@torch.no_grad()
def has_plain_head(model: Any) -> bool:
    """Return whether the logits of `model` are its head's output, with no further transform."""
    token_ids = torch.tensor([[10, 11, 12]], device=model.device)
    head_output = model.get_output_embeddings()(compute_padded_states(model, token_ids.tolist()))
    logits = model(token_ids, use_cache=False).logits[0]
    return torch.allclose(head_output, logits.to(head_output.dtype), rtol=1e-3, atol=1e-3, equal_nan=True)


def _get_layer_states(output: Any, layer: int | None) -> Tensor:
    return output.last_hidden_state if layer is None else output.hidden_states[layer]


@contextmanager
def _use_packed_attention(model: Any) -> Iterator[None]:
    original_name = model.config._attn_implementation
    model.config._attn_implementation = PACKED_ATTENTION_NAME
    try:
        yield
    finally:
        model.config._attn_implementation = original_name
