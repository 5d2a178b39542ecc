"""Computes per-example gradient norms in batches."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers.pytorch_utils import Conv1D

from codeprivacy.core.validation import require
from codeprivacy.models.batching import batch_by_token_budget
from codeprivacy.models.experts import require_supported_experts, unfuse_experts
from codeprivacy.models.layers import get_text_decoder
from codeprivacy.models.logits import LogitTransform, find_logit_transform
from codeprivacy.models.sequence_packing import compute_padded_states

BATCH_TOKENS = {"cpu": 512, "cuda": 8192}


def iter_gradient_norms(model: Any, sequences: Sequence[Sequence[int]]) -> Iterator[dict[int, float]]:
    """Yield batches of gradient norms, by index in `sequences`.

    Each is the norm of the gradient of one sequence's mean loss, over the matrices of `model`'s blocks.
    """
    logit_transform = find_logit_transform(model)
    model.requires_grad_(False).enable_input_require_grads()
    for batch in batch_by_token_budget(list(map(len, sequences)), BATCH_TOKENS[model.device.type]):
        batch_sequences = [sequences[index] for index in batch]
        with unfuse_experts(model) as has_experts:
            require_supported_experts(model, "the gradient norm")
            if has_experts:
                # An expert receives the tokens of all rows as one sequence.
                norms = torch.cat(
                    [_compute_norms(model, [sequence], logit_transform) for sequence in batch_sequences]
                )
            else:
                norms = _compute_norms(model, batch_sequences, logit_transform)
        yield dict(zip(batch, norms.tolist(), strict=True))


@torch.enable_grad()
def _compute_norms(model: Any, sequences: Sequence[Sequence[int]], logit_transform: LogitTransform) -> Tensor:
    """A matrix's gradient is GᵀX, whose squared norm is the sum of XXᵀ times GGᵀ, so it is never formed."""
    squared_norms = torch.zeros(len(sequences), device=model.device)

    def compute_gram_matrices(vectors: Tensor) -> Tensor:
        if len(sequences) == 1:
            vectors = vectors.flatten(0, -2)[None]
        require(
            vectors.dim() == 3,
            f"{type(model).__name__} mixes its rows, so per-example gradients are undefined.",
        )
        return (vectors @ vectors.mT).float()

    def register_gradient_hook(_layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        input_gram = compute_gram_matrices(inputs[0].detach())

        def accumulate_norms(gradient: Tensor) -> None:
            squared_norms.add_((input_gram * compute_gram_matrices(gradient)).sum(dim=(1, 2)))

        output.register_hook(accumulate_norms)

    inputs = [sequence[:-1] for sequence in sequences]
    with ExitStack() as hooks:
        for layer in get_text_decoder(model).modules():
            if type(layer) in (nn.Linear, Conv1D):
                hooks.enter_context(layer.register_forward_hook(register_gradient_hook))
        states_by_sequence = compute_padded_states(model, inputs).split(list(map(len, inputs)))
    lm_head = model.get_output_embeddings()
    losses = []
    for states, sequence in zip(states_by_sequence, sequences, strict=True):
        labels = torch.tensor(sequence[1:], device=states.device)
        losses.append(cross_entropy(logit_transform(lm_head(states).float()), labels))
    torch.stack(losses).sum().backward()
    return squared_norms.sqrt()
