"""A batch of examples under a model, with the lazily computed quantities that losses are built from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from codeprivacy.data.examples import Example
from codeprivacy.models.language_model import EncodedExample, LanguageModel, ReferenceModel

type TokenIds = tuple[int, ...]
type ExampleSegment = Literal["answer", "prompt", "both"]

MAX_SCORING_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
# On a CPU, small enough that the allocator reuses the memory of a chunk's logits.
LOGIT_CHUNK_TOKENS = {"cpu": 160, "cuda": 2048}


class HiddenStateCache:
    """The hidden states of one training step, so that no sequence is computed twice.

    Args:
        model: The model being trained.
        reference: The model before training, for `Batch.reference`.
    """

    def __init__(self, model: LanguageModel, reference: ReferenceModel | None = None) -> None:
        self.model = model
        self.reference = reference
        self._states: dict[tuple[TokenIds, int | None], Tensor] = {}

    def compute_hidden_states(self, sequences: Sequence[TokenIds], layer: int | None = None) -> list[Tensor]:
        """Return the hidden states of each of `sequences`: the final ones, or those after `layer` blocks."""
        missing = [sequence for sequence in dict.fromkeys(sequences) if (sequence, layer) not in self._states]
        if missing:
            for sequence, states in zip(
                missing, self.model.compute_hidden_states(missing, layer), strict=True
            ):
                self._states[sequence, layer] = states
        return [self._states[sequence, layer] for sequence in sequences]

    def has_run(self, batch: "Batch") -> bool:
        """Return whether the final hidden states of every sequence in `batch` are cached."""
        return all((sequence, None) in self._states for sequence in batch.rows)

    def compute_logits(self, states: Tensor) -> Tensor:
        """Return the logits of the final hidden states `states`."""
        return self.model.compute_logits(states)


class Batch:
    """Examples under a model. Each tensor has one row per answer token, in order and without padding.

    Args:
        examples: The prompts and answers.
        state_cache: The model, and the hidden states that this step has already computed.
        use_reference: Whether to use the reference model instead of the model being trained.
        segment: The tokens of each example that the tensors cover.

    Attributes:
        rows: The model's input for each example: its token ids except the last.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        state_cache: HiddenStateCache,
        use_reference: bool = False,
        segment: ExampleSegment = "answer",
    ) -> None:
        self.examples = list(examples)
        self._state_cache = state_cache
        self._use_reference = use_reference
        self._segment = segment
        self._model = state_cache.reference if use_reference and state_cache.reference else state_cache
        self._encoded_examples = [state_cache.model.encode_example(example) for example in examples]
        self._spans = [_get_token_span(encoded, segment) for encoded in self._encoded_examples]
        self.rows = [encoded.ids[:-1] for encoded in self._encoded_examples]

    @cached_property
    def reference(self) -> "Batch":
        """The same tokens under the model before training, without gradients."""
        return Batch(self.examples, self._state_cache, use_reference=True, segment=self._segment)

    @cached_property
    def context(self) -> "Batch":
        """The batch of the prompt tokens instead of the answer tokens."""
        return Batch(self.examples, self._state_cache, self._use_reference, "prompt")

    @cached_property
    def whole(self) -> "Batch":
        """The batch of both the prompt tokens and the answer tokens."""
        return Batch(self.examples, self._state_cache, self._use_reference, "both")

    def __getitem__(self, indices: slice) -> "Batch":
        """Return the batch of the examples at `indices`."""
        return Batch(self.examples[indices], self._state_cache, self._use_reference, self._segment)

    def answering(self, answer: str | Sequence[str]) -> "Batch":
        """Return the batch of the same prompts, each followed by `answer`, or by its entry in a list."""
        answers = [answer] * len(self.examples) if isinstance(answer, str) else answer
        examples = [
            replace(example, answer=text) for example, text in zip(self.examples, answers, strict=True)
        ]
        return Batch(examples, self._state_cache, self._use_reference)

    @cached_property
    def tokens(self) -> Tensor:
        """The target token ids."""
        token_ids: list[int] = []
        for encoded, span in zip(self._encoded_examples, self._spans, strict=True):
            token_ids += encoded.ids[span.start : span.stop]
        return self._create_long_tensor(token_ids)

    @cached_property
    def lengths(self) -> Tensor:
        """The number of tokens of each example."""
        return self._create_long_tensor([len(span) for span in self._spans])

    @property
    def layers(self) -> int:
        """The number of blocks in the model."""
        return self._state_cache.model.module.config.get_text_config().num_hidden_layers

    def states(self, layer: int | None = None) -> Tensor:
        """Return the hidden states that predict the tokens: the final ones, or those after `layer` blocks."""
        states_by_example = self._model.compute_hidden_states(self.rows, layer)
        return torch.cat(
            [
                states[span.start - 1 : span.stop - 1]
                for states, span in zip(states_by_example, self._spans, strict=True)
            ]
        )

    @cached_property
    def distributions(self) -> Tensor:
        """The log-probabilities of the whole vocabulary."""
        return self._model.compute_logits(self.states()).log_softmax(dim=-1)

    @cached_property
    def log_probs(self) -> Tensor:
        """The log-probabilities of the target tokens."""
        return self.distributions.gather(1, self.tokens[:, None])[:, 0]

    @cached_property
    def log_odds(self) -> Tensor:
        """log(p / (1 - p)) of the target tokens. Unlike log p, its gradient does not vanish as p nears 1."""
        logits = self._model.compute_logits(self.states())
        targets = self.tokens[:, None]
        return logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).logsumexp(dim=1)

    def by_example(self, values: Tensor) -> Tensor:
        """Return each example's sum of `values`, which has one element per token."""
        example_indices = torch.repeat_interleave(self.lengths)
        return values.new_zeros(len(self.examples)).index_add(0, example_indices, values)

    def nll(self) -> Tensor:
        """Return the mean negative log-likelihood per token."""
        return -self.log_probs.mean()

    def kl(self, per_example: bool = False) -> Tensor:
        """Return the mean KL(reference || model), weighting tokens equally, or examples if `per_example`."""
        reference_log_probs = self.reference.distributions
        token_count = len(reference_log_probs)
        weights = reference_log_probs.exp()
        if per_example:
            example_weights = token_count / len(self.examples) / self.lengths
            weights *= example_weights.repeat_interleave(self.lengths)[:, None]
        log_ratios = reference_log_probs - self.distributions
        return torch.dot(weights.ravel(), log_ratios.ravel()) / token_count

    def _create_long_tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._state_cache.model.module.device)


class ExampleScore(NamedTuple):
    """The score of one example's answer.

    Attributes:
        nll: The summed negative log-likelihood.
        tokens: The number of tokens.
        greedy: Whether greedy decoding would generate the answer.
    """

    nll: float
    tokens: int
    greedy: bool


@torch.no_grad()
def score_examples(model: LanguageModel, examples: Sequence[Example]) -> list[ExampleScore]:
    """Return the score under `model` of each of `examples`."""
    scores: dict[Example, ExampleScore] = {}
    for batch_examples in iter_scoring_batches(model, examples):
        scores.update(zip(batch_examples, _score_batch(model, batch_examples), strict=True))
    return [scores[example] for example in examples]


def iter_scoring_batches(model: LanguageModel, examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Yield the distinct `examples` in batches for one forward pass of `model` each."""
    batch_examples: list[Example] = []
    token_count = 0
    max_tokens = MAX_SCORING_BATCH_TOKENS[model.module.device.type]
    # Sorting puts examples with a common prefix in one forward pass, which computes that prefix once.
    for example in sorted(dict.fromkeys(examples), key=lambda example: (example.prompt, example.answer)):
        length = len(model.encode_example(example).ids)
        if batch_examples and token_count + length > max_tokens:
            yield batch_examples
            batch_examples = []
            token_count = 0
        batch_examples.append(example)
        token_count += length
    if batch_examples:
        yield batch_examples


def _score_batch(model: LanguageModel, examples: Sequence[Example]) -> list[ExampleScore]:
    batch = Batch(examples, HiddenStateCache(model))
    chunk_tokens = LOGIT_CHUNK_TOKENS[model.module.device.type]
    state_chunks = batch.states().split(chunk_tokens)
    target_chunks = batch.tokens.split(chunk_tokens)
    token_nlls = []
    mismatches = []
    for states, targets in zip(state_chunks, target_chunks, strict=True):
        logits = model.compute_logits(states)
        token_nlls.append(cross_entropy(logits, targets, reduction="none"))
        mismatches.append(logits.amax(dim=1) != logits.gather(1, targets[:, None])[:, 0])
    nlls = batch.by_example(torch.cat(token_nlls)).tolist()
    mismatch_counts = batch.by_example(torch.cat(mismatches).long()).tolist()
    return [
        ExampleScore(nll, token_count, greedy=mismatch_count == 0)
        for nll, token_count, mismatch_count in zip(
            nlls, batch.lengths.tolist(), mismatch_counts, strict=True
        )
    ]


def _get_token_span(encoded: EncodedExample, segment: ExampleSegment) -> range:
    # No hidden state predicts the first token.
    start = encoded.start if segment == "answer" else 1
    stop = encoded.start if segment == "prompt" else len(encoded.ids)
    return range(start, stop)
