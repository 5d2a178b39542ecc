"""A causal language model for training and scoring: it computes hidden states, and logits only on request."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as checkpoint_activations

from codeprivacy.core.cache import Cache
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.validation import require
from codeprivacy.data.examples import Example
from codeprivacy.models.batching import batch_by_token_budget
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.cpu_kernels import autocast
from codeprivacy.models.device import DTYPES, get_device
from codeprivacy.models.logits import find_logit_transform
from codeprivacy.models.sequence_packing import compute_packed_states, compute_padded_states, supports_packing
from codeprivacy.models.tokenization import PASS_TOKENS, PromptTokenizer, get_common_prefix_length

# A pass without gradients keeps no activations, so it may have this many times as many tokens.
INFERENCE_PASS_FACTOR = {"cpu": 1, "cuda": 4}


class EncodedExample(NamedTuple):
    """The token ids of a prompt and its answer. The answer is `ids[start:]`."""

    ids: tuple[int, ...]
    start: int


class LanguageModel:
    """A transformers model with its tokenizer.

    Args:
        module: The model. Its weights stay in float32, because bfloat16 rounds a 1e-5 update to zero.
        tokenizer: The model's tokenizer.
        precision: The precision of the computation.
        pass_tokens: The maximum number of tokens in one forward pass.
    """

    def __init__(self, module: Any, tokenizer: Any, precision: str, pass_tokens: int = PASS_TOKENS) -> None:
        self.module = module.eval()
        self.prompt_tokenizer = PromptTokenizer(tokenizer)
        self.precision = precision
        self.pass_tokens = pass_tokens
        self._uses_packing = supports_packing(module)
        self._encoded_examples: dict[Example, EncodedExample] = {}
        self.logit_transform = find_logit_transform(module)

    @classmethod
    def open(cls, checkpoint: Checkpoint, precision: str) -> Self:
        """Load `checkpoint` on the compute device, to compute in `precision`."""
        return cls(checkpoint.load(torch.float32).to(get_device()), checkpoint.tokenizer, precision)

    def cast_frozen_weights(self) -> None:
        """Store the frozen matrices in the precision of the computation."""
        for weight in self.module.parameters():
            if not weight.requires_grad and weight.dim() == 2:
                weight.data = weight.data.to(DTYPES[self.precision])

    def encode_example(self, example: Example) -> EncodedExample:
        """Tokenize `example`. A token that spans the end of the prompt belongs to the answer."""
        if example not in self._encoded_examples:
            token_ids = self.prompt_tokenizer.encode_text(example.prompt + example.answer)
            prompt_ids = self.prompt_tokenizer.encode_text(example.prompt)
            answer_start = max(1, get_common_prefix_length(token_ids, prompt_ids))
            require(answer_start < len(token_ids), "an example has no answer, or no token before its answer.")
            self._encoded_examples[example] = EncodedExample(tuple(token_ids), answer_start)
        return self._encoded_examples[example]

    def compute_hidden_states(
        self, sequences: Sequence[Sequence[int]], layer: int | None = None
    ) -> list[Tensor]:
        """Return the hidden states of each sequence.

        Sequences that exceed `pass_tokens` together run in several passes with activation checkpointing, so
        that any loss has the gradient of one large batch.

        Args:
            sequences: The token ids of each sequence.
            layer: The number of blocks to apply, or None for the final hidden states.
        """
        lengths = [len(sequence) for sequence in sequences]
        max_tokens = self.pass_tokens
        if not torch.is_grad_enabled():
            max_tokens *= INFERENCE_PASS_FACTOR[self.module.device.type]
        if sum(lengths) <= max_tokens:
            return list(self._run_forward_pass(sequences, layer).split(lengths))

        states_by_index: dict[int, Tensor] = {}
        for indices in batch_by_token_budget(lengths, max_tokens):
            batch = [sequences[index] for index in indices]
            if torch.is_grad_enabled():
                states = checkpoint_activations(self._run_forward_pass, batch, layer, use_reentrant=False)
            else:
                states = self._run_forward_pass(batch, layer)
            states_by_index.update(
                zip(indices, states.split([lengths[index] for index in indices]), strict=True)
            )
        return [states_by_index[index] for index in range(len(sequences))]

    def compute_logits(self, states: Tensor) -> Tensor:
        """Return the float32 logits of the final hidden states `states`."""
        with self.autocast():
            return self.logit_transform(self.module.get_output_embeddings()(states).float())

    def autocast(self) -> AbstractContextManager[Any]:
        """Return a context in which operations run in the model's precision."""
        return autocast(self.precision)

    def run_with_gathered_weights[T](self, callback: Callable[[], T]) -> T:
        """Return `callback()`. A sharded model gathers the weights outside its blocks once for the call."""
        return callback()

    def _run_forward_pass(self, sequences: Sequence[Sequence[int]], layer: int | None) -> Tensor:
        compute_states = compute_packed_states if self._uses_packing else compute_padded_states
        with self.autocast():
            return compute_states(self.module, sequences, layer).float()


class ReferenceModel:
    """A model as it was before training, which computes no gradients.

    Args:
        model: The model to be trained. Its output head is copied now.
        checkpoint: The original weights, loaded on first use. If None, `model` is used and must not change.
        cache: Stores each sequence's hidden states, or None to recompute them.
    """

    def __init__(self, model: LanguageModel, checkpoint: Checkpoint | None, cache: Cache | None) -> None:
        self._model = model
        self._checkpoint = checkpoint
        self._cache = cache
        head = model.module.get_output_embeddings()
        self._head = model.run_with_gathered_weights(lambda: copy.deepcopy(head)).requires_grad_(False)

    @property
    def adapter_directory(self) -> Path | None:
        """The adapter that was merged into the original weights, if any."""
        return self._checkpoint.adapter if self._checkpoint else None

    @cached_property
    def frozen(self) -> LanguageModel:
        """The model with the original weights."""
        if not self._checkpoint:
            return self._model
        frozen_model = self._model.open(self._checkpoint, self._model.precision)
        frozen_model.pass_tokens = self._model.pass_tokens
        return frozen_model

    @torch.no_grad()
    def compute_hidden_states(
        self, sequences: Sequence[Sequence[int]], layer: int | None = None
    ) -> list[Tensor]:
        """Return the hidden states of each of `sequences`: the final ones, or those after `layer` blocks."""
        if self._cache is None:
            return self.frozen.compute_hidden_states(sequences, layer)
        # This runs on every training step, where `get_or_compute_many` would open a progress bar.
        keys = [compute_short_hash(sequence, layer) for sequence in sequences]
        values = self._cache.read(set(keys))
        missing = {key: sequence for key, sequence in zip(keys, sequences, strict=True) if key not in values}
        if missing:
            new_states = self.frozen.compute_hidden_states(list(missing.values()), layer)
            new_values = {
                key: safetensors.torch.save({"": states.cpu()})
                for key, states in zip(missing, new_states, strict=True)
            }
            self._cache.write(new_values)
            values |= new_values
        return [safetensors.torch.load(values[key])[""].to(self._model.module.device) for key in keys]

    def compute_logits(self, states: Tensor) -> Tensor:
        """Return the float32 logits of the final hidden states `states`, under the original head."""
        with self._model.autocast():
            return self._model.logit_transform(self._head(states).float())
