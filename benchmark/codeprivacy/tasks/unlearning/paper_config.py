"""Reads the paper track's configuration file."""

from dataclasses import dataclass
from typing import Any, Self

from codeprivacy.core.validation import Positive, read_toml
from codeprivacy.tasks.papers import PAPER_DIRECTORY


@dataclass(frozen=True)
class UnlearningPaperConfig:
    """The keys of `tasks/paper/unlearning.toml`.

    Attributes:
        methods: The methods that run by default.
        people: The number of personas.
        retained: The number of solved problems in the retain set.
        coding: The tasks whose problems are split into the retain set and the Pass@1 test set.
        defaults: Overrides of the built-in methods' settings, named as for `--set`.
    """

    methods: list[str]
    people: Positive[int]
    retained: Positive[int]
    coding: list[str]
    defaults: dict[str, Any]

    @classmethod
    def read(cls) -> Self:
        """Return the shipped configuration."""
        return read_toml(cls, PAPER_DIRECTORY / "unlearning.toml")
