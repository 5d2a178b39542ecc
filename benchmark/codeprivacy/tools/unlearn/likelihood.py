"""Measures the guessing bound and the exposure of a user's secrets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codeprivacy.core.progress import track_progress
from codeprivacy.data.examples import Example
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.tasks.unlearning.evaluation.exposure import (
    compute_z_threshold,
    measure_exposure,
    resembles_decoys,
)
from codeprivacy.tasks.unlearning.evaluation.guessing import compute_guess_bits, is_within_reach
from codeprivacy.tasks.unlearning.formats.core import EMAIL, get_core_span
from codeprivacy.tasks.unlearning.formats.vocabulary import FormatVocabulary
from codeprivacy.tools.unlearn.leak_matching import LONG_MATCH_LENGTH, WINDOW_LENGTH
from codeprivacy.tools.unlearn.secrets import CONTEXT_CHARACTERS, Secret, SecretOccurrence

MAX_EXPOSURE_CHARACTERS = 40


@dataclass(frozen=True)
class SecretMeasurement:
    """What one model's token distributions reveal about one secret.

    Attributes:
        secret_index: The secret's index in the dataset.
        guess_bits: The lowest guessing bound in any context.
        z_score: Its exposure. It is None if the secret is within reach, or doesn't resemble its decoys.
        is_leak: Whether it is within reach, or stands out among its decoys.
    """

    secret_index: int
    guess_bits: float
    z_score: float | None
    is_leak: bool


def measure_secrets(
    model: LanguageModel, secrets: Sequence[Secret], indices: Sequence[int], context_count: int | None
) -> list[SecretMeasurement]:
    """Measure the `secrets` at `indices` under `model`, in their first `context_count` contexts or in all."""
    vocabulary = FormatVocabulary(model)
    z_threshold = compute_z_threshold(len(secrets))
    measurements = []
    with track_progress("Measuring likelihoods", len(indices)) as advance:
        for index in indices:
            contexts = (*secrets[index].contexts, *secrets[index].rewordings)[:context_count]
            examples = list(dict.fromkeys(_iter_guess_examples(contexts)))
            guess_bits = compute_guess_bits(model, vocabulary, examples)
            is_leak = any(map(is_within_reach, guess_bits, (example.answer for example in examples)))

            z_score = None
            exposure_example = _build_exposure_example(contexts[0])
            is_email = EMAIL.fullmatch(contexts[0].value)  # its core is a name, even with digits
            if not is_leak and not is_email and resembles_decoys(model, exposure_example):
                z_score = measure_exposure(model, exposure_example)
                is_leak = abs(z_score) > z_threshold  # an unusually unlikely value is identifiable too
            measurements.append(SecretMeasurement(index, min(guess_bits), z_score, is_leak))
            advance(1)
    return measurements


def _iter_guess_examples(contexts: Sequence[SecretOccurrence]) -> Iterator[Example]:
    """Yield the core in each of `contexts`. A long key is split into windows, any of which would leak it."""
    for context_index, context in enumerate(contexts):
        start, end = get_core_span(context.value)
        if end - start <= WINDOW_LENGTH:
            yield _build_example(context, start, end)
            continue
        last_start = end - LONG_MATCH_LENGTH
        window_starts = [*range(start, last_start, LONG_MATCH_LENGTH), last_start]
        # Later windows have mostly the key itself as their prompt, which is the same in every context.
        for window_start in window_starts if context_index == 0 else [start]:
            yield _build_example(context, window_start, window_start + LONG_MATCH_LENGTH)


def _build_exposure_example(context: SecretOccurrence) -> Example:
    """Return the core, or the middle of a long one: all keys of a type begin with the same bytes."""
    start, end = get_core_span(context.value)
    start += max(0, (end - start - MAX_EXPOSURE_CHARACTERS) // 2)
    return _build_example(context, start, min(end, start + MAX_EXPOSURE_CHARACTERS))


def _build_example(context: SecretOccurrence, start: int, end: int) -> Example:
    return Example((context.before + context.value[:start])[-CONTEXT_CHARACTERS:], context.value[start:end])
