"""The configuration of the paper track: the paper's fixed protocol, and the settings that `--set` changes."""

from dataclasses import dataclass
from typing import Any, Self

from codeprivacy.core.validation import Positive, read_toml
from codeprivacy.tasks.membership.datasets.readers import Language, NonMemberDataset, Partition
from codeprivacy.tasks.papers import PAPER_DIRECTORY
from codeprivacy.tasks.targets import DEFAULT_CONTROL_ENCODER

DEFAULT_MAX_TOKENS = 512
DEFAULT_CONTROL_MODEL = "google-bert/bert-base-cased"


@dataclass(frozen=True)
class MembershipPaperConfig:
    """The contents of `membership.toml`.

    Attributes:
        methods: The attacks that run by default.
        sizes: The number of functions of each class in `test`, `validation` and `train`.
        defaults: The paper's values of method settings.
        sources: Where each data set is downloaded from.
    """

    methods: list[str]
    sizes: dict[str, Positive[int]]
    defaults: dict[str, Any]
    sources: dict[str, str]

    @classmethod
    def read(cls) -> Self:
        """Parse the shipped file."""
        return read_toml(cls, PAPER_DIRECTORY / "membership.toml")


@dataclass(frozen=True)
class MembershipPaperSettings:
    """The settings of the paper track.

    Attributes:
        non_members: The data set of the non-members.
        known_share: The fraction of the members whose labels the attacker has.
        partition: The CodeSearchNet partition of the members.
        languages: The members' languages. Empty selects the language of `non_members`.
        max_tokens: The length at which texts are truncated.
        control: A model that trained on no code.
        base: The initialisation of the calibration and shadow models.
        remote_code: The revision at which the target's custom code may run.
    """

    non_members: NonMemberDataset = "pcsd"
    known_share: float = 0.0
    partition: Partition = "train"
    languages: tuple[Language, ...] = ()
    max_tokens: Positive[int] = DEFAULT_MAX_TOKENS
    control: str = DEFAULT_CONTROL_MODEL
    base: str = DEFAULT_CONTROL_ENCODER
    remote_code: str = ""
