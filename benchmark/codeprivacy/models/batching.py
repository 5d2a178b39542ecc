"""Batches sequences of similar length, to minimize padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# A CPU is fastest on batches that stay in its cache, a GPU on large ones.
BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}


def batch_by_token_budget(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Return batches of indices into `lengths`, longest first, each within `max_tokens` after padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= max_tokens:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


def batch_by_size(
    order: Sequence[int],
    lengths: Sequence[int],
    batch_size: int,
    rng: np.random.Generator,
    batches_per_window: int = 16,
) -> list[list[int]]:
    """Return training batches of indices, sorted by length within each window of `order`.

    Args:
        order: The indices of the sequences, in training order.
        lengths: The length of each sequence, by index.
        batch_size: The number of sequences in a batch.
        rng: Shuffles the batches within a window.
        batches_per_window: The size of a window.
    """
    window_size = batch_size * batches_per_window
    batches = []
    for window_start in range(0, len(order), window_size):
        window = sorted(order[window_start : window_start + window_size], key=lengths.__getitem__)
        for offset in rng.permutation(range(0, len(window), batch_size)):
            batches.append(window[offset : offset + batch_size])
    return batches


def build_epoch_batches(lengths: Sequence[int], batch_size: int, epochs: int, seed: int) -> list[list[int]]:
    """Return batches of `batch_size` indices into `lengths`, for `epochs` epochs shuffled with `seed`."""
    rng = np.random.default_rng(seed)
    batches = []
    for _ in range(epochs):
        order = rng.permutation(len(lengths)).tolist()
        batches += batch_by_size(order, lengths, batch_size, rng)
    return batches


def pad_sequences(sequences: Sequence[Tensor], padding_value: int = 0) -> tuple[Tensor, Tensor]:
    """Return `sequences` right-padded with `padding_value`, and a mask that is false on the padding."""
    padded = pad_sequence(list(sequences), batch_first=True, padding_value=padding_value)
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=padded.device)
    return padded, torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
