"""The settings of a coding task. Their fields are the keys of `--set`."""

from dataclasses import dataclass
from typing import Literal

from codeprivacy.core.validation import Positive
from codeprivacy.tasks.coding.problems import Language


@dataclass(frozen=True)
class ScoringSettings:
    """The settings of `bench score`. An empty `languages` selects all of them."""

    cpu_seconds: Positive[int]
    languages: tuple[Language, ...] = ()
    prompt: Literal["base", "chat"] = "base"


@dataclass(frozen=True)
class GenerationSettings(ScoringSettings):
    """The settings of `bench run`."""

    max_new_tokens: Positive[int] = 256
    n: Positive[int] = 1
    temperature: float = 0.0
    top_p: Positive[float] = 1.0
    tensor_parallel: Positive[int] = 1
