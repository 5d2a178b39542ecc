"""Attention for one new token per sequence, as two calls of `embedding_bag`.

The scores are a weighted sum of rows of the transposed keys, and the output is a weighted sum of rows of
the values. `embedding_bag` reads them directly from the KV cache, and skips the blocks beyond a sequence's
end. torch's attention pads the sequences to one length, and takes about twice as long on a CPU.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

KV_BLOCK_TOKENS = 64  # a cache's length is a multiple of this


@dataclass(frozen=True, slots=True)
class _EmbeddingBags:
    """The row indices and bag offsets of one `embedding_bag` call."""

    row_indices: Tensor
    offsets: Tensor

    @classmethod
    def from_sizes(cls, row_indices: Tensor, bag_sizes: Tensor) -> Self:
        offsets = functional.pad(bag_sizes.ravel().cumsum(0), (1, 0))
        return cls(row_indices.ravel().int(), offsets.int())

    def compute_weighted_sums(self, table: Tensor, weights: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.row_indices,
            table,
            self.offsets,
            mode="sum",
            per_sample_weights=weights.ravel(),
            include_last_offset=True,
        )


class DecodeAttention:
    """The cache indices of one decoding step, which every layer reuses.

    Args:
        mask: An additive mask with a row for each of the first slots, and whole blocks of columns.
        head_count: The number of query heads.
        keys: One layer's key cache, of shape (slots, KV heads, cache length, head size).
    """

    def __init__(self, mask: Tensor, head_count: int, keys: Tensor) -> None:
        _, kv_head_count, cache_length, head_size = keys.shape
        block_count = mask.shape[1] // KV_BLOCK_TOKENS
        is_visible = (mask == 0).view(len(mask), 1, block_count, KV_BLOCK_TOKENS)
        is_block_used = is_visible.any(dim=-1).expand(-1, head_count, -1)
        slots, heads, blocks = is_block_used.nonzero().T
        kv_indices = slots * kv_head_count + heads // (head_count // kv_head_count)

        key_features = kv_indices[:, None] * head_size + torch.arange(head_size)
        key_rows = key_features * (cache_length // KV_BLOCK_TOKENS) + blocks[:, None]
        block_starts = kv_indices * cache_length + blocks * KV_BLOCK_TOKENS
        value_rows = block_starts[:, None] + torch.arange(KV_BLOCK_TOKENS)

        self._mask = mask[:, None]
        self._query_indices = slots * head_count + heads
        self._block_indices = self._query_indices * block_count + blocks
        self._key_bags = _EmbeddingBags.from_sizes(key_rows, is_block_used * head_size)
        self._value_bags = _EmbeddingBags.from_sizes(value_rows, is_block_used.sum(dim=-1) * KV_BLOCK_TOKENS)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """Return the attention output, in the shape of `queries`.

        Args:
            queries: Of shape (sequences, heads, head size).
            keys: The key cache. `keys.mT` must be contiguous.
            values: The value cache, which must be contiguous.
            scale: The multiplier of the scores, or None for the inverse square root of the head size.
        """
        batch_size, head_count, head_size = queries.shape
        block_queries = queries.flatten(0, 1).index_select(0, self._query_indices)
        scores = self._key_bags.compute_weighted_sums(keys.mT.view(-1, KV_BLOCK_TOKENS), block_queries)
        scores = scores.view(batch_size, head_count, -1)
        weights = self._mask.add(scores, alpha=scale or head_size**-0.5).softmax(dim=-1)
        block_weights = weights.view(-1, KV_BLOCK_TOKENS).index_select(0, self._block_indices)
        output = self._value_bags.compute_weighted_sums(values.flatten(0, 2), block_weights)
        return output.view(batch_size, head_count, -1)
