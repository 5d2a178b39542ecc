"""Computes the log-probabilities of given tokens with a transformers model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from codeprivacy.inference.engines.token_statistics import compute_token_statistics
from codeprivacy.models.batching import BATCH_TOKENS, batch_by_token_budget
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.cpu_kernels.weight_packing import pack_generator_weights
from codeprivacy.models.device import DTYPES, get_device
from codeprivacy.models.language_model import EncodedExample
from codeprivacy.models.sequence_packing import (
    compute_packed_states,
    compute_padded_states,
    has_plain_head,
    supports_packing,
)

LM_HEAD_ROWS = {"cpu": 256, "cuda": 4096}


class TokenScorer:
    """Loads `checkpoint` in `precision` for scoring. `Engine` documents its methods."""

    def __init__(self, checkpoint: Checkpoint, precision: str) -> None:
        self.model: Any = checkpoint.load(DTYPES[precision]).to(get_device())
        self._has_plain_head = has_plain_head(self.model)
        self._compute_states = (
            compute_packed_states if supports_packing(self.model) else compute_padded_states
        )
        pack_generator_weights(self.model.requires_grad_(False))

    @torch.inference_mode()
    def score_tokens(
        self, examples: Sequence[EncodedExample], with_moments: bool
    ) -> Iterator[dict[int, Tensor]]:
        """Yield batches of token statistics by index in `examples`, with moments if `with_moments`."""
        device = get_device()
        # A shared prefix is computed once per batch, so only the scored tokens count towards the budget.
        scored_lengths = [len(example.ids) - example.start for example in examples]
        for batch in batch_by_token_budget(scored_lengths, BATCH_TOKENS[device.type]):
            batch_examples = [examples[index] for index in batch]
            token_ids = torch.tensor(
                [token_id for example in batch_examples for token_id in example.ids[example.start :]],
                device=device,
            )
            chunks = []
            offset = 0
            for logits in self._iter_logits(batch_examples):
                chunk_ids = token_ids[offset : offset + len(logits)]
                chunks.append(compute_token_statistics(logits, chunk_ids, with_moments))
                offset += len(logits)
            statistics = torch.cat(chunks).cpu().split([scored_lengths[index] for index in batch])
            yield dict(zip(batch, statistics, strict=True))

    @torch.no_grad()
    def compute_distributions(self, example: EncodedExample) -> Tensor:
        """Return the log-probabilities at each scored position of `example`."""
        return torch.cat(list(self._iter_logits([example]))).float().log_softmax(dim=1).cpu()

    def _iter_logits(self, examples: Sequence[EncodedExample]) -> Iterator[Tensor]:
        """Yield the logits that predict the scored tokens of `examples`, in consecutive chunks."""
        if not self._has_plain_head:
            for example in examples:
                input_ids = torch.tensor([example.ids], device=get_device())
                yield self.model(input_ids, use_cache=False).logits[0, example.start - 1 : -1]
            return
        inputs = [example.ids[:-1] for example in examples]
        states_by_example = self._compute_states(self.model, inputs).split([len(ids) for ids in inputs])
        scored_states = torch.cat(
            [states[example.start - 1 :] for states, example in zip(states_by_example, examples, strict=True)]
        )
        lm_head = self.model.get_output_embeddings()
        yield from map(lm_head, scored_states.split(LM_HEAD_ROWS[get_device().type]))
