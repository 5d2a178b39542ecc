"""Buzzer's inference model: self-attention over token vectors, followed by a linear head."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from codeprivacy.core.progress import track_progress
from codeprivacy.inference.embeddings import Embeddings, TokenBatch
from codeprivacy.models.batching import build_epoch_batches
from codeprivacy.models.device import fork_seeded_rng, get_device
from codeprivacy.training.trainer import train_model

HEAD_COUNT = 4
BATCH_SIZE = 32


class InferenceModel(nn.Module):
    """A membership classifier over token vectors of size `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # A bias would cancel in the softmax.
        self.head = nn.Linear(width, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Return a member logit for each row of `vectors`, in which `mask` marks the non-padding tokens.

        The head uses only the first position, so attention is computed for that position alone. Multiplying
        its query by the key matrix, and the attention-weighted mean by the value matrix, equals projecting
        every token, at a hundredth of the cost.
        """
        batch_size, _, width = vectors.shape
        cls_vectors = vectors[:, 0]
        query = self.query(cls_vectors).view(batch_size, HEAD_COUNT, -1) / (width / HEAD_COUNT) ** 0.5
        projected_query = torch.einsum("nhd,hdw->nhw", query, self.key.weight.view(HEAD_COUNT, -1, width))
        attention_logits = (projected_query @ vectors.mT).masked_fill(~mask[:, None], -torch.inf)
        pooled_vectors = attention_logits.softmax(dim=-1) @ vectors
        values = torch.einsum("nhw,hdw->nhd", pooled_vectors, self.value.weight.view(HEAD_COUNT, -1, width))
        return self.head(cls_vectors + self.output(values.flatten(1) + self.value.bias))[:, 0]


def train_and_score(
    embeddings: Embeddings, labels: NDArray[np.bool_], learning_rate: float, epochs: int, seed: int
) -> NDArray[np.float32]:
    """Train a classifier on the labelled texts, and return its member logits for the others.

    Args:
        embeddings: The token vectors of the labelled texts, followed by those of the queries.
        labels: Whether each labelled text is a member.
        learning_rate: AdamW's peak learning rate.
        epochs: The number of passes over the labelled texts.
        seed: Determines the initial weights and the batch order.
    """
    known_embeddings = embeddings[: len(labels)]
    query_embeddings = embeddings[len(labels) :]
    device = get_device()
    with fork_seeded_rng(seed):
        model = InferenceModel(embeddings.width).to(device)
    targets = torch.tensor(labels, dtype=torch.float32, device=device)

    def compute_logits(batch: TokenBatch) -> Tensor:
        return model(batch.vectors.to(device), batch.mask.to(device))

    def compute_loss(rows: list[int]) -> Tensor:
        logits = compute_logits(known_embeddings.batch(rows))
        return functional.binary_cross_entropy_with_logits(logits, targets[rows])

    batches = build_epoch_batches(known_embeddings.lengths, BATCH_SIZE, epochs, seed)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    train_model(model, [optimizer], batches, compute_loss, "Training Buzzer")

    scores = np.empty(len(query_embeddings), dtype=np.float32)
    with torch.no_grad(), track_progress("Scoring", len(query_embeddings)) as advance:
        for batch in query_embeddings.batches():
            scores[batch.rows] = compute_logits(batch).cpu().numpy()
            advance(len(batch.rows))
    return scores
