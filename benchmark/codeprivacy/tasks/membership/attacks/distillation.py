"""Trains a shadow encoder to reproduce the target's last-layer vectors.

Each loss takes the `shadow`'s and the `target`'s vectors, of shape (texts, tokens, width), and the `mask` of
the non-padding tokens.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from codeprivacy.inference.embeddings import Embeddings
from codeprivacy.models.batching import build_epoch_batches
from codeprivacy.models.cpu_kernels import autocast
from codeprivacy.models.device import fork_seeded_rng
from codeprivacy.training.trainer import train_model

DistillationLoss = Literal["mse", "cos", "nst", "pkd"]
BATCH_SIZE = 32


def compute_mse_loss(shadow: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean squared error between `shadow` and `target` on the tokens of `mask`."""
    return (shadow - target)[mask].square().mean()


def compute_cosine_loss(shadow: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean cosine distance between `shadow` and `target` on the tokens of `mask`."""
    return 1 - cosine_similarity(shadow[mask], target[mask]).mean()


def compute_nst_loss(shadow: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the neuron selectivity transfer loss (Huang and Wang, 2017), with the kernel (x . y)^2.

    With that kernel, the squared MMD between the activation patterns of `shadow` and `target` on the tokens
    of `mask` is the squared distance between their Gram matrices.
    """

    def compute_gram_matrix(vectors: Tensor) -> Tensor:
        patterns = normalize(vectors * mask[..., None], dim=1)
        return patterns @ patterns.mT / vectors.shape[-1]

    return (compute_gram_matrix(shadow) - compute_gram_matrix(target)).square().sum(dim=(1, 2)).mean()


def compute_pkd_loss(shadow: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the patient distillation loss (Sun et al., 2019), which ignores `mask`.

    It is the squared distance between the normalised CLS vectors of `shadow` and `target`.
    """
    return (normalize(shadow[:, 0]) - normalize(target[:, 0])).square().sum(dim=1).mean()


LOSS_FUNCTIONS: dict[DistillationLoss, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "mse": compute_mse_loss,
    "cos": compute_cosine_loss,
    "nst": compute_nst_loss,
    "pkd": compute_pkd_loss,
}


def distill_shadow(
    shadow_model: Any,
    target_embeddings: Embeddings,
    *,
    loss: DistillationLoss,
    learning_rate: float,
    epochs: int,
    seed: int,
    precision: str,
) -> nn.Module:
    """Train `shadow_model` in place, and return the projection from its width to the target's.

    Args:
        shadow_model: The student. Its inputs are the target's token ids, so that positions are aligned.
        target_embeddings: The teacher's last-layer vectors.
        loss: The name of the loss function.
        learning_rate: AdamW's peak learning rate.
        epochs: The number of passes over `target_embeddings`.
        seed: Determines the projection's initial weights and the batch order.
        precision: The precision of the forward pass.
    """
    backbone = shadow_model.base_model
    shadow_width = shadow_model.config.hidden_size
    target_width = target_embeddings.width
    with fork_seeded_rng(seed):
        projection = nn.Identity() if shadow_width == target_width else nn.Linear(shadow_width, target_width)
    student = nn.ModuleList([backbone, projection.to(backbone.device)])

    def compute_loss(rows: list[int]) -> Tensor:
        batch = target_embeddings.batch(rows)
        ids = batch.ids.to(backbone.device)
        mask = batch.mask.to(backbone.device)
        with autocast(precision):
            shadow_vectors = projection(backbone(input_ids=ids, attention_mask=mask).last_hidden_state)
        return LOSS_FUNCTIONS[loss](shadow_vectors.float(), batch.vectors.to(backbone.device), mask)

    optimizer = torch.optim.AdamW(student.parameters(), learning_rate, fused=True)
    batches = build_epoch_batches(target_embeddings.lengths, BATCH_SIZE, epochs, seed)
    train_model(student, [optimizer], batches, compute_loss, "Distilling")
    return projection.cpu().requires_grad_(False)
