"""The output of an encoder. The vectors stay on disk until they are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from codeprivacy.models.batching import batch_by_token_budget, pad_sequences

type VectorType = Literal["cls", "tokens"]
READ_BATCH_TOKENS = 8192
READ_BATCH_TEXTS = 1024


@dataclass(frozen=True)
class TokenBatch:
    """Padded token vectors of the texts at `rows`. `mask` is true on real tokens."""

    rows: Sequence[int]
    ids: Tensor
    vectors: Tensor
    mask: Tensor


@dataclass(frozen=True, repr=False, eq=False)
class Embeddings:
    """Float32 vectors on the CPU, in the order of the texts.

    Attributes:
        ids: The token ids of each text.
        width: The size of a vector. The outputs of several layers are concatenated.
    """

    ids: Sequence[Tensor]
    width: int
    _read_vectors: Callable[[Sequence[Tensor], VectorType], list[Tensor]]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "Embeddings":
        return Embeddings(self.ids[rows], self.width, self._read_vectors)

    @cached_property
    def cls(self) -> Tensor:
        """The first token's vector of each text: (texts, width)."""
        vectors = torch.empty(len(self), self.width)
        for start in range(0, len(self), READ_BATCH_TEXTS):
            rows = slice(start, start + READ_BATCH_TEXTS)
            vectors[rows] = torch.cat(self._read_vectors(self.ids[rows], "cls"))
        return vectors

    @cached_property
    def lengths(self) -> list[int]:
        """The token count of each text."""
        return [len(ids) for ids in self.ids]

    def batch(self, rows: Sequence[int]) -> TokenBatch:
        """Read the padded token vectors of the texts whose indices are `rows`."""
        sequences = [self.ids[row] for row in rows]
        vectors, mask = pad_sequences(self._read_vectors(sequences, "tokens"))
        padded_ids, _ = pad_sequences(sequences)
        return TokenBatch(rows, padded_ids, vectors.float(), mask)

    def batches(self) -> Iterator[TokenBatch]:
        """Iterate over all texts, in batches of similar length."""
        return map(self.batch, batch_by_token_budget(self.lengths, READ_BATCH_TOKENS))
