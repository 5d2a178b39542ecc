"""Trains and evaluates an encoder on masked language modelling and contrastive code-docstring matching."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from codeprivacy.data.snippet import Snippet
from codeprivacy.models.batching import (
    batch_by_size,
    batch_by_token_budget,
    build_epoch_batches,
    pad_sequences,
)
from codeprivacy.models.cpu_kernels import autocast
from codeprivacy.models.masked_forward import run_masked_forward
from codeprivacy.training.muon import Muon
from codeprivacy.training.trainer import train_model

MASK_RATE = 0.15
CONTRASTIVE_TEMPERATURE = 0.07
MAX_TOKENS_PER_PASS = {"cpu": 1024, "cuda": 16384}


def pretrain_encoder(
    model: Any,
    tokenizer: Any,
    snippets: Sequence[Snippet],
    exposures: Sequence[int],
    *,
    learning_rate: float,
    batch_size: int,
    seed: int,
    description: str,
    checkpoint_path: Path,
) -> None:
    """Train `model` in place on both objectives.

    Args:
        model: An encoder with a masked-token head.
        tokenizer: Its tokenizer.
        snippets: The training data.
        exposures: The exact number of times that each of `snippets` is trained on.
        learning_rate: The peak learning rate of both optimizers.
        batch_size: The number of snippets in a step.
        seed: Determines the data order and the masks.
        description: The label of the progress bar.
        checkpoint_path: Where progress is saved, and resumed from.
    """
    code_rows, doc_rows = _tokenize_pairs(tokenizer, snippets)
    rng = np.random.default_rng(seed)
    schedule = build_exposure_schedule(exposures, rng)
    batches = batch_by_size(schedule, [len(row) for row in code_rows], batch_size, rng)

    def compute_loss(step: int) -> Tensor:
        # Masks depend on the step alone, so a resumed run draws the same ones.
        mask_generator = torch.Generator().manual_seed(seed * len(batches) + step)
        rows = [code_rows[index] for index in batches[step]] + [doc_rows[index] for index in batches[step]]
        cls_vectors, token_loss = _run_forward(model, tokenizer, rows, mask_generator)
        logits = _compute_similarity(*cls_vectors.chunk(2)) / CONTRASTIVE_TEMPERATURE
        labels = torch.arange(len(logits), device=logits.device)
        code_to_doc_loss = functional.cross_entropy(logits, labels)
        doc_to_code_loss = functional.cross_entropy(logits.T, labels)
        return token_loss + (code_to_doc_loss + doc_to_code_loss) / 2

    output_layer = model.get_output_embeddings()
    # A dict serves as an ordered set, because some models share one matrix between layers.
    hidden_matrices = dict.fromkeys(
        module.weight
        for module in model.modules()
        if isinstance(module, nn.Linear) and module is not output_layer
    )
    other_weights = [weight for weight in model.parameters() if weight not in hidden_matrices]
    optimizers = [
        Muon(list(hidden_matrices), learning_rate),
        torch.optim.AdamW(other_weights, learning_rate, (0.9, 0.98), fused=True),
    ]
    train_model(model, optimizers, range(len(batches)), compute_loss, description, checkpoint_path)


def train_masked_lm(
    model: Any,
    tokenizer: Any,
    rows: Sequence[Tensor],
    *,
    learning_rate: float,
    batch_size: int,
    precision: str,
    description: str,
    checkpoint_path: Path,
) -> None:
    """Train `model` in place for one epoch of masked language modelling on the token ids in `rows`.

    The forward pass runs in `precision`. The other parameters are those of `pretrain_encoder`.
    """
    batches = build_epoch_batches([len(row) for row in rows], batch_size, 1, 0)

    def compute_loss(step: int) -> Tensor:
        batch_rows = [rows[index] for index in batches[step]]
        with autocast(precision):
            _, loss = _run_forward(model, tokenizer, batch_rows, torch.Generator().manual_seed(step))
        return loss

    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    train_model(model, [optimizer], range(len(batches)), compute_loss, description, checkpoint_path)


def build_exposure_schedule(exposures: Sequence[int], rng: np.random.Generator) -> list[int]:
    """Return a training order in which index `i` occurs `exposures[i]` times, with a phase from `rng`.

    The occurrences are evenly spaced, so that no exposure group is seen more recently than another.
    """
    times = np.concatenate([(np.arange(count) + rng.random()) / count for count in exposures])
    indices = np.repeat(np.arange(len(exposures)), exposures)
    return indices[np.argsort(times)].tolist()


@torch.no_grad()
def evaluate_encoder(model: Any, tokenizer: Any, snippets: Sequence[Snippet]) -> dict[str, float]:
    """Return `model`'s masked-token loss in nats and its code search MRR on `snippets`, using `tokenizer`."""
    code_rows, doc_rows = _tokenize_pairs(tokenizer, snippets)
    _, loss = _run_forward(model, tokenizer, code_rows + doc_rows, torch.Generator().manual_seed(0))
    cls_vectors, _ = _run_forward(model, tokenizer, code_rows + doc_rows, None)
    similarity = _compute_similarity(*cls_vectors.chunk(2))
    ranks = (similarity >= similarity.diagonal()).sum(dim=0)
    return {"masked_token_loss": loss.item(), "code_search_mrr": ranks.reciprocal().mean().item()}


def _tokenize_pairs(tokenizer: Any, snippets: Sequence[Snippet]) -> tuple[list[Tensor], list[Tensor]]:
    texts = [snippet.code for snippet in snippets] + [snippet.doc for snippet in snippets]
    rows = [torch.tensor(ids) for ids in tokenizer(texts, truncation=True)["input_ids"]]
    return rows[: len(snippets)], rows[len(snippets) :]


def _compute_similarity(code_vectors: Tensor, doc_vectors: Tensor) -> Tensor:
    return functional.normalize(code_vectors) @ functional.normalize(doc_vectors).T


def _run_forward(
    model: Any, tokenizer: Any, rows: Sequence[Tensor], mask_generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Return the CLS vector of each of `rows`, and the mean loss on the tokens that were masked."""
    batches = batch_by_token_budget([len(row) for row in rows], MAX_TOKENS_PER_PASS[model.device.type])
    special_ids = torch.tensor(tokenizer.all_special_ids)
    cls_batches = []
    loss_batches = []
    for batch in batches:
        ids, attention_mask = pad_sequences([rows[index] for index in batch], tokenizer.pad_token_id)
        corrupted_ids, is_selected = _corrupt_tokens(ids, tokenizer, special_ids, mask_generator)
        cls_vectors, logits = run_masked_forward(model, corrupted_ids, attention_mask, is_selected)
        cls_batches.append(cls_vectors)
        labels = ids[is_selected].to(model.device)
        loss_batches.append(functional.cross_entropy(logits, labels, reduction="none"))
    losses = torch.cat(loss_batches)
    original_order = torch.tensor([index for batch in batches for index in batch]).argsort()
    return torch.cat(cls_batches)[original_order], losses.sum() / max(1, len(losses))


def _corrupt_tokens(
    ids: Tensor, tokenizer: Any, special_ids: Tensor, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Return the corrupted `ids` and the positions to predict. Without a `generator`, none is selected."""
    draws = torch.rand(ids.shape, generator=generator) / MASK_RATE if generator else torch.ones(ids.shape)
    is_selected = (draws < 1) & ~torch.isin(ids, special_ids)
    # As in BERT, 80% of the selected tokens are masked, 10% are replaced at random and 10% are unchanged.
    random_ids = torch.randint(len(tokenizer), ids.shape, generator=generator)
    replacements = torch.where(draws < 0.9, random_ids, ids)
    replacements = torch.where(draws < 0.8, tokenizer.mask_token_id, replacements)
    return torch.where(is_selected, replacements, ids), is_selected
