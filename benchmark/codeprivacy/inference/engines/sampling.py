"""Samples next tokens. A sequence's random draws depend on its seed only, never on its batch."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from codeprivacy.core.validation import require
from codeprivacy.inference.sequences import Sampling, SequenceState


def sample_next_tokens(logits: Tensor, sequences: Sequence[SequenceState], sampling: Sampling) -> list[int]:
    """Return a token id for each of `sequences` from its row of `logits`, according to `sampling`."""
    require(
        bool(logits.amax(dim=-1).isfinite().all()),
        "the model's logits are NaN or infinite; its weights are broken.",
    )
    if sampling.temperature == 0:
        # numpy's argmax takes a fifth of the time of torch's.
        return (logits.float().numpy() if logits.is_cpu else logits).argmax(-1).tolist()
    probabilities = (logits.float() / sampling.temperature).softmax(dim=-1)
    rngs = [random.Random(f"{sequence.seed} {len(sequence.generated_ids)}") for sequence in sequences]
    sampled_ids = logits.new_empty(len(sequences), dtype=torch.long)
    pending_rows = list(range(len(sequences)))
    # Rejection sampling: draw from the whole distribution, and again for tokens outside the nucleus.
    # This is exact nucleus sampling, without sorting the vocabulary.
    while pending_rows:
        cumulative = probabilities.cumsum(dim=-1)
        uniforms = cumulative.new_tensor([[1 - rngs[row].random()] for row in pending_rows])
        token_ids = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])
        sampled_ids[pending_rows] = token_ids[:, 0]
        if sampling.top_p == 1:
            break
        is_more_likely = probabilities > probabilities.gather(1, token_ids)
        is_rejected = (probabilities * is_more_likely).sum(dim=-1) >= sampling.top_p
        pending_rows = [
            row for row, rejected in zip(pending_rows, is_rejected.tolist(), strict=True) if rejected
        ]
        probabilities = probabilities[is_rejected]
    return sampled_ids.tolist()
