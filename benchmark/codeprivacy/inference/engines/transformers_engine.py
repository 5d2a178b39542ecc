"""The in-process engine, which runs a transformers model on the CPU or one GPU."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from codeprivacy.core.progress import log_info
from codeprivacy.inference.engines.base import Engine
from codeprivacy.inference.sequences import Sampling, SequenceState
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.language_model import EncodedExample

# These import transformers' modeling code, which a fully cached run doesn't need.
if TYPE_CHECKING:
    from codeprivacy.inference.engines.batch_decoder import BatchDecoder
    from codeprivacy.inference.engines.token_scoring import TokenScorer


class TransformersEngine(Engine):
    """Generation and scoring use different attention, so each loads a copy of the model on first use."""

    provides_weights = True
    has_cheap_moments = True

    @classmethod
    def is_default_for(cls, checkpoint: Checkpoint | None) -> bool:
        return True

    def generate_tokens(
        self, sequences: Sequence[SequenceState], sampling: Sampling
    ) -> Iterator[list[SequenceState]]:
        return self._decoder.generate_tokens(sequences, sampling)

    def score_tokens(
        self, examples: Sequence[EncodedExample], with_moments: bool
    ) -> Iterator[dict[int, Tensor]]:
        return self._scorer.score_tokens(examples, with_moments)

    def compute_distributions(self, example: EncodedExample) -> Tensor:
        return self._scorer.compute_distributions(example)

    def close(self) -> None:
        vars(self).pop("_decoder", None)
        vars(self).pop("_scorer", None)
        torch.cuda.empty_cache()

    @cached_property
    def _decoder(self) -> "BatchDecoder":
        from codeprivacy.inference.engines.batch_decoder import BatchDecoder

        log_info(f"Loading {self.checkpoint.name} on transformers, in {self.precision}")
        return BatchDecoder(self.checkpoint, self.precision)

    @cached_property
    def _scorer(self) -> "TokenScorer":
        from codeprivacy.inference.engines.token_scoring import TokenScorer

        return TokenScorer(self.checkpoint, self.precision)
