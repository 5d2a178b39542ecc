"""Reduces logits to each token's log-probability and the moments of its position's distribution."""

import math

import torch
from torch import Tensor

NATS_PER_BIT = math.log(2)
SOFTMAX_ROWS = {"cpu": 16, "cuda": 4096}  # on a CPU, few enough to stay in its cache
# Below this a token has negligible weight, and its exponential leads to subnormals, which are slow on a CPU.
MIN_SHIFTED_LOGIT_BITS = -70


def compute_token_statistics(logits: Tensor, token_ids: Tensor, with_moments: bool) -> Tensor:
    """Return a row for each of `token_ids`, in nats.

    Args:
        logits: The prediction for each token: (tokens, vocabulary).
        token_ids: The observed tokens. Their log-probabilities are the first column.
        with_moments: Whether to add the mean and standard deviation of each position's log-probability.
    """
    chunk_rows = SOFTMAX_ROWS[logits.device.type]
    chunks = []
    for chunk_logits, chunk_ids in zip(logits.split(chunk_rows), token_ids.split(chunk_rows), strict=True):
        # In bits, because exp2 takes half the time of exp on a CPU.
        shifted = chunk_logits.to(torch.float32, copy=True)
        shifted.sub_(shifted.amax(dim=1, keepdim=True)).div_(NATS_PER_BIT)
        token_logits = shifted.gather(1, chunk_ids[:, None])[:, 0]
        weights = shifted.clamp_(min=MIN_SHIFTED_LOGIT_BITS).exp2()
        normalizer = weights.sum(dim=1)
        log_normalizer = normalizer.log2()
        columns = [token_logits - log_normalizer]
        if with_moments:
            # `weights` is multiplied in place, so the second product has the squares.
            mean = weights.mul_(shifted).sum(dim=1) / normalizer
            mean_square = weights.mul_(shifted).sum(dim=1) / normalizer
            columns += [mean - log_normalizer, (mean_square - mean**2).clamp(min=0).sqrt()]
        chunks.append(torch.stack(columns, dim=1))
    return torch.cat(chunks) * NATS_PER_BIT
