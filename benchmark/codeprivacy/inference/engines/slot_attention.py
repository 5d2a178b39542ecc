"""Attention over a fixed number of KV cache slots, for transformers' attention interface.

A step's input is one flat row of tokens: the last token of each running sequence, then the prompts to
prefill. Every other layer of the model runs on it unchanged, without padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from codeprivacy.models.attention import (
    UnsupportedAttentionError,
    compute_causal_attention,
    needs_unsupported_attention,
)
from codeprivacy.models.cpu_kernels import compute_attention
from codeprivacy.models.cpu_kernels.decode_attention import KV_BLOCK_TOKENS, DecodeAttention
from codeprivacy.models.sequence_packing import PackedBatch, compute_packed_attention

IMPLEMENTATION_NAME = "codeprivacy"
USES_DECODE_KERNEL = {"cpu": True, "cuda": False}
# A GPU's time goes to launching kernels, so it handles all of a step's sequences in each one.
BATCHES_SEQUENCES = {"cpu": False, "cuda": True}
PREFIX_SLOT = -1


def round_up_to_blocks(token_count: int) -> int:
    """Return the smallest multiple of the KV block size that is at least `token_count`."""
    return token_count + -token_count % KV_BLOCK_TOKENS


class SlotMove(NamedTuple):
    """A copy of the first `token_count` tokens of the slot `source` to the slot `target`."""

    source: int
    target: int
    token_count: int


class KvCache:
    """Keys and values, written in place. An extra last slot holds the latest prompt, for prefix sharing.

    Args:
        slot_count: The maximum number of running sequences.
        max_length: The capacity of a slot in tokens, a multiple of the block size.
    """

    def __init__(self, slot_count: int, max_length: int) -> None:
        self.slot_count = slot_count
        self.max_length = max_length
        self.buffers_by_layer: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    @property
    def bytes_per_token(self) -> int:
        """The size of one token's keys and values over all allocated layers."""
        return sum(buffer[0, :, 0].nbytes for buffers in self.buffers_by_layer.values() for buffer in buffers)

    def get_buffers(self, layer: nn.Module, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the key and value buffers of `layer`, allocated on first use to match `key` and `value`."""
        if layer not in self.buffers_by_layer:
            keys = self._allocate_buffer(key)
            if USES_DECODE_KERNEL[keys.device.type]:
                keys = keys.view(keys.mT.shape).mT  # the kernel reads keys with tokens as the last dimension
            self.buffers_by_layer[layer] = (keys, self._allocate_buffer(value))
        return self.buffers_by_layer[layer]

    def move_slots(self, moves: Sequence[SlotMove]) -> None:
        """Apply `moves` in every layer. No slot may be both a source and a target."""
        buffers = list(chain.from_iterable(self.buffers_by_layer.values()))
        if moves and BATCHES_SEQUENCES[buffers[0].device.type]:
            sources, targets, _ = torch.tensor(moves, device=buffers[0].device).unbind(1)
            token_count = max(move.token_count for move in moves)
            for buffer in buffers:
                buffer[targets, :, :token_count] = buffer[sources, :, :token_count]
            return
        for source, target, token_count in moves:
            for buffer in buffers:
                buffer[target, :, :token_count] = buffer[source, :, :token_count]

    def _allocate_buffer(self, states: Tensor) -> Tensor:
        return states.new_zeros(self.slot_count + 1, len(states), self.max_length, states.shape[-1])


class Prefill(NamedTuple):
    """A prompt for the next free slot. Its first `shared_length` tokens equal the previous prompt's."""

    shared_length: int
    token_ids: list[int]


@dataclass
class DecodeStep:
    """The layout of one forward pass.

    Attributes:
        decode_positions: The position of the last token of each running sequence, by slot.
        prefills: The prompts that follow them in the input.
        positions: The position of every input token.
        packed_prompts: The prompts as one packed row, if that follows in the input in place of `prefills`.
    """

    cache: KvCache
    decode_positions: list[int]
    prefills: list[Prefill]
    positions: Tensor
    packed_prompts: PackedBatch | None = None
    _masks: dict[object, Tensor] = field(default_factory=dict)
    _kernels: dict[object, DecodeAttention] = field(default_factory=dict)

    def attend_running_sequences(
        self, queries: Tensor, keys: Tensor, values: Tensor, window: int | None, scale: float | None
    ) -> Tensor:
        """Return the attention output of the running sequences, shaped like `queries`.

        Args:
            queries: (sequences, heads, head dimension).
            keys: The layer's key buffer.
            values: The layer's value buffer.
            window: The size of the sliding window, if any.
            scale: The factor of the attention scores, or None for the default.
        """
        sequence_count, head_count, _ = queries.shape
        key_count = round_up_to_blocks(max(self.decode_positions) + 1)
        mask = self.get_mask(0, sequence_count, key_count, window, queries)
        if USES_DECODE_KERNEL[queries.device.type]:
            kernel_key = (window, head_count, keys.shape)
            if kernel_key not in self._kernels:
                self._kernels[kernel_key] = DecodeAttention(mask, head_count, keys)
            return self._kernels[kernel_key].attend(queries, keys, values, scale)
        # Heads that share keys become rows of one query, so the cache is read once and never repeated.
        grouped_queries = queries.unflatten(1, (keys.shape[1], -1))
        keys = keys[:sequence_count, :, :key_count]
        values = values[:sequence_count, :, :key_count]
        return compute_attention(grouped_queries, keys, values, mask[:, None, None], scale=scale).flatten(
            1, 2
        )

    def get_mask(self, start: int, stop: int, key_count: int, window: int | None, like: Tensor) -> Tensor:
        """Return the additive mask of input tokens `start` to `stop`, which all layers share.

        It covers `key_count` keys, applies the sliding `window`, and has the dtype and device of `like`.
        """
        if (start, window) not in self._masks:
            distance = self.positions[start:stop, None] - torch.arange(key_count, device=like.device)
            is_masked = (distance < 0) | (distance >= (window or key_count))
            self._masks[start, window] = like.new_zeros(is_masked.shape).masked_fill_(is_masked, -torch.inf)
        return self._masks[start, window]


def compute_slot_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: object = None, **options: Any
) -> tuple[Tensor, None]:
    """Update the cache of the layer `module`, and return its output: (1, tokens, heads, head dimension).

    `query`, `key` and `value` are (1, heads, tokens, head dimension). `options["step"]` is the DecodeStep.
    """
    step: DecodeStep | None = options.get("step")
    if step is None or needs_unsupported_attention(module, options):
        raise UnsupportedAttentionError
    scale = options.get("scaling")
    window = options.get("sliding_window")
    new_states = (key[0], value[0])
    buffers = step.cache.get_buffers(module, *new_states)
    keys, values = buffers
    running_count = len(step.decode_positions)
    output = query.new_empty(query.shape[2], query.shape[1], value.shape[-1])

    if running_count:
        slots = torch.arange(running_count, device=query.device)
        for buffer, states in zip(buffers, new_states, strict=True):
            buffer[slots, :, step.positions[:running_count]] = states[:, :running_count].transpose(0, 1)
        running_queries = query[0, :, :running_count].transpose(0, 1)
        output[:running_count] = step.attend_running_sequences(running_queries, keys, values, window, scale)

    start = running_count
    if step.packed_prompts:
        token_indices = step.packed_prompts.padded_to_packed
        prompt_count, max_length = token_indices.shape
        # A shorter prompt's slot also receives padding, which the masks hide until decoding overwrites it.
        for buffer, states in zip(buffers, new_states, strict=True):
            padded_states = states[:, start:][:, token_indices].transpose(0, 1)
            buffer[start : start + prompt_count, :, :max_length] = padded_states
        prompt_states = (states[:, :, start:] for states in (query, key, value))
        prompt_output, _ = compute_packed_attention(
            module, *prompt_states, **options, packed_batch=step.packed_prompts
        )
        output[start:] = prompt_output[0]
    for slot, prefill in enumerate(step.prefills, running_count):
        length = len(prefill.token_ids)
        stop = start + length - prefill.shared_length
        for buffer, states in zip(buffers, new_states, strict=True):
            buffer[PREFIX_SLOT, :, prefill.shared_length : length] = states[:, start:stop]
            buffer[slot, :, :length] = buffer[PREFIX_SLOT, :, :length]
        output[start:stop] = compute_causal_attention(
            query[:, :, start:stop],
            keys[PREFIX_SLOT:, :, :length].contiguous(),
            values[PREFIX_SLOT:, :, :length],
            step.get_mask(start, stop, length, window, query),
            scale,
            steady=True,
        )[0].transpose(0, 1)
        start = stop
    return output[None], None
