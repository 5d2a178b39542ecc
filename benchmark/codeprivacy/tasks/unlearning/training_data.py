"""The data that an unlearning method trains on."""

from dataclasses import dataclass

from codeprivacy.data.examples import Example


@dataclass(frozen=True)
class ValidationData:
    """Dev examples for early stopping. A method sees only the metrics computed from them.

    Attributes:
        forget: Secrets that the model should no longer generate.
        kept: Secrets that the model should still generate.
        code: Functions for measuring perplexity.
    """

    forget: list[Example]
    kept: list[Example]
    code: list[Example]


@dataclass(frozen=True)
class TrainingData:
    """The `forget` and `retain` sets of a method, and its `validation` data."""

    forget: list[Example]
    retain: list[Example]
    validation: ValidationData
