"""Generates with continuous batching where the model supports it, and with `generate` otherwise."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from codeprivacy.core.progress import log_info
from codeprivacy.inference.engines.continuous_batching import enable_slot_attention, generate_continuously
from codeprivacy.inference.engines.sampling import sample_next_tokens
from codeprivacy.inference.sequences import Sampling, SequenceState
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.cpu_kernels.weight_packing import pack_generator_weights
from codeprivacy.models.device import DTYPES, get_device

PADDED_BATCH_SIZE = 16


class BatchDecoder:
    """Loads `checkpoint` in `precision` for generation.

    Attributes:
        cache_bytes_per_token: The size of the KV cache, or None if the model needs padded batches.
    """

    def __init__(self, checkpoint: Checkpoint, precision: str) -> None:
        self.model = checkpoint.load(DTYPES[precision]).to(get_device())
        pack_generator_weights(self.model)
        self.cache_bytes_per_token = enable_slot_attention(self.model)
        if self.cache_bytes_per_token is None:
            log_info(f"{type(self.model).__name__} can't be batched continuously. Using padded batches.")

    def generate_tokens(
        self, sequences: Sequence[SequenceState], sampling: Sampling
    ) -> Iterator[list[SequenceState]]:
        """Extend `sequences` according to `sampling`, and yield them in groups as they finish."""
        if self.cache_bytes_per_token is not None:
            yield from generate_continuously(self.model, self.cache_bytes_per_token, sequences, sampling)
            return
        batch: list[SequenceState] = []
        for sequence in sorted(sequences, key=lambda sequence: -len(sequence.prompt_ids)):
            # A batch runs for its largest token limit, which must fit after its longest prompt.
            has_other_limit = bool(batch) and sequence.max_new_tokens != batch[0].max_new_tokens
            if len(batch) == PADDED_BATCH_SIZE or has_other_limit:
                yield self._generate_padded_batch(batch, sampling)
                batch = []
            batch.append(sequence)
        yield self._generate_padded_batch(batch, sampling)

    def _generate_padded_batch(self, batch: list[SequenceState], sampling: Sampling) -> list[SequenceState]:
        device = self.model.device
        padded_length = len(batch[0].prompt_ids)
        input_ids = []
        attention_mask = []
        for sequence in batch:
            padding = [0] * (padded_length - len(sequence.prompt_ids))
            input_ids.append(padding + sequence.prompt_ids)
            attention_mask.append(padding + [1] * len(sequence.prompt_ids))

        def force_sampled_tokens(_input_ids: Tensor, logits: Tensor) -> Tensor:
            token_ids = sample_next_tokens(logits, batch, sampling)
            for sequence, token_id in zip(batch, token_ids, strict=True):
                sequence.append_token(token_id)
            return torch.zeros_like(logits).scatter_(1, torch.tensor(token_ids, device=device)[:, None], 1)

        def get_finished_mask(*_: Any, **__: Any) -> Tensor:
            return torch.tensor([sequence.finish is not None for sequence in batch], device=device)

        self.model.generation_config = GenerationConfig(pad_token_id=0)
        self.model.generate(
            torch.tensor(input_ids, device=device),
            attention_mask=torch.tensor(attention_mask, device=device),
            max_new_tokens=batch[0].max_new_tokens,
            logits_processor=[force_sampled_tokens],
            stopping_criteria=[get_finished_mask],
        )
        return batch
