"""Finds the audited model and its control, and selects their precisions."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from codeprivacy.core.validation import require
from codeprivacy.inference.encoder import Encoder
from codeprivacy.inference.generator import Generator
from codeprivacy.inference.masked_scorer import MaskedScorer
from codeprivacy.inference.scorer import Reader, tokenize_with_offsets
from codeprivacy.inference.sequences import Prompt, Sampling
from codeprivacy.inference.tokens import Tokens
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.models.precision import select_embedding_precision, select_scoring_precisions
from codeprivacy.tasks.targets import DEFAULT_CONTROL_ENCODER, DEFAULT_CONTROL_GENERATOR
from codeprivacy.tools.audit.model_lookup import find_checkpoints

BIMODAL_ATTACK = "code and docstring"
MAX_ENCODER_TOKENS = 512
RESERVED_SPECIAL_TOKENS = 4


@dataclass(frozen=True)
class LocalModel:
    """A generator or an encoder whose weights are on this machine.

    Attributes:
        name: Its name in the report.
        checkpoint: Its weights and tokenizer.
        precision: The precision that it runs in.
        default_control: The base of an adapter, or the control of a prepared target.
    """

    name: str
    checkpoint: Checkpoint
    precision: str
    default_control: "LocalModel | None" = None

    @classmethod
    def find(cls, name: str, precision: str) -> Self:
        """Return the model with the hub id, directory or prepared target `name`, to run in `precision`."""
        checkpoint, control = find_checkpoints(name)
        default_control = cls(control.name, control.checkpoint, precision) if control else None
        return cls(name, checkpoint, precision, default_control)

    @property
    def attack(self) -> str:
        """The report's name for the strongest attack that this model allows."""
        if self.checkpoint.is_generator:
            return "token probabilities"
        return "masked tokens" if self._encoder_checkpoint.has_masked_lm_head else BIMODAL_ATTACK

    def truncate_texts(self, texts: list[str], max_tokens: int) -> list[str]:
        """Truncate each of `texts` to `max_tokens` tokens, or to the context length if that is less."""
        if self.checkpoint.is_generator:
            context_length = self.checkpoint.context_length
        else:
            context_length = self._tokenizer.model_max_length
        if context_length:
            max_tokens = min(max_tokens, context_length - RESERVED_SPECIAL_TOKENS)
        _, text_offsets = tokenize_with_offsets(self._tokenizer, texts)
        truncated_texts = []
        for text, offsets in zip(texts, text_offsets, strict=True):
            end = offsets[max_tokens - 1][1] if len(offsets) > max_tokens else len(text)
            truncated_texts.append(text[:end])
        return truncated_texts

    def score_tokens(self, texts: list[str]) -> list[Tokens]:
        """Score each token of `texts`, and release the weights so that one model at a time is in memory."""
        if not self.checkpoint.is_generator:
            return MaskedScorer(self._encoder_checkpoint, self.precision, self.name).read(texts)
        with Reader(self.checkpoint, "transformers", self.precision) as reader:
            reader.label = self.name
            return reader.read(texts)

    def generate_continuations(self, prompts: list[str], max_tokens: int) -> list[str]:
        """Return a generator's greedy continuation of each of `prompts`, of up to `max_tokens` tokens."""
        with Generator(self.checkpoint, "transformers", self.precision) as generator:
            completions = generator.generate(list(map(Prompt, prompts)), Sampling(max_tokens))
        return [completion.text for [completion] in completions]

    def get_source(self) -> Checkpoint | EncoderCheckpoint:
        """Return the object that loads this model's weights."""
        return self.checkpoint if self.checkpoint.is_generator else self._encoder_checkpoint

    def open_encoder(self) -> Encoder:
        """Return this model as an `Encoder`, or raise `BenchError` if it is a generator."""
        require(
            not self.checkpoint.is_generator,
            f"--control {self.name} must be an encoder, like the audited model.",
        )
        source = self._encoder_checkpoint
        return Encoder(self.name, source.load, source.load_tokenizer, self.precision)

    @cached_property
    def _encoder_checkpoint(self) -> EncoderCheckpoint:
        return EncoderCheckpoint.find(self.checkpoint.name, MAX_ENCODER_TOKENS)

    @cached_property
    def _tokenizer(self) -> Any:
        if self.checkpoint.is_generator:
            return self.checkpoint.tokenizer
        return self._encoder_checkpoint.load_tokenizer()


def select_audit_precisions(precision: str, target: LocalModel | None, control: LocalModel) -> dict[str, str]:
    """Resolve `precision` for the roles `target` and `control`. `target` is None for a remote model."""
    models = {"target": target, "control": control} if target else {"control": control}
    sources = {role: model.get_source() for role, model in models.items()}
    if target and target.attack == BIMODAL_ATTACK:
        encoders = [source for source in sources.values() if isinstance(source, EncoderCheckpoint)]
        return dict.fromkeys(models, select_embedding_precision(precision, encoders))
    return select_scoring_precisions(precision, sources)


def find_control_model(
    target: LocalModel | None, control_name: str | Path | None, precision: str
) -> LocalModel:
    """Return the control for an audit.

    Args:
        target: The audited model, or None if it is remote.
        control_name: The user's choice. Without it, the default for `target` is used.
        precision: The precision that the control runs in.
    """
    if control_name:
        control = LocalModel.find(str(control_name), precision)
    elif target and target.default_control:
        control = target.default_control
    elif target and not target.checkpoint.is_generator:
        control = LocalModel.find(DEFAULT_CONTROL_ENCODER, precision)
    else:
        control = LocalModel.find(DEFAULT_CONTROL_GENERATOR, precision)
    require(
        control.attack != BIMODAL_ATTACK or (target is not None and target.attack == BIMODAL_ATTACK),
        f"the control {control.name} gives no token probabilities. Name another with --control ID.",
    )
    require(
        not target or target.checkpoint.revision != control.checkpoint.revision,
        f"{control.name} can't be its own control. Name another with --control ID.",
    )
    return control
