"""The `@attack` decorator, which turns a function into a membership inference method."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor

from codeprivacy.core.validation import require
from codeprivacy.tasks.membership.access.encoder import GrayBox, WhiteBox
from codeprivacy.tasks.membership.access.generator import INTERFACE_BY_ACCESS
from codeprivacy.tasks.membership.metrics import ENCODER_LEVELS, GENERATOR_LEVELS, Access
from codeprivacy.tasks.method import Method, split_signature

type Scores = Tensor | ArrayLike
"""One number for each query, higher for a likely member."""


@dataclass(frozen=True)
class Attack(Method):
    """A membership inference method.

    Attributes:
        access: The minimum access level that it needs, to an encoder or to a generator.
        blind: Whether it uses the text alone, and never queries the model.
    """

    builtin_package = "codeprivacy.tasks.membership.attacks"

    access: str
    blind: bool

    def describe(self) -> dict[str, Any]:
        return {} if self.blind else {"access": self.access}

    def can_run_on(self, task_access: Access) -> bool:
        """Return whether a task that grants `task_access` meets this attack's needs."""
        if task_access == "generative":
            return self.get_effective_access(task_access) in GENERATOR_LEVELS
        granted_levels = ENCODER_LEVELS[: ENCODER_LEVELS.index(task_access) + 1]
        return self.access in granted_levels

    def get_effective_access(self, task_access: Access) -> str:
        """Return the access level that this attack uses on a task that grants `task_access`."""
        if self.blind and task_access == "generative":
            return "text"
        return self.access


def attack(name: str, *, needs_members: bool = False) -> Callable[[Callable[..., Scores]], Attack]:
    """Register `function(model, context, queries, *, settings...)` as an attack.

    The annotation of `model` selects the access level. For an encoder it is `GrayBox` (the default) or
    `WhiteBox`; for a generator, `TextOutput`, `Probabilities`, `Distributions` or `Weights`. An attack that
    never queries the model annotates it as `None`.

    Args:
        name: The method's name in results and in `--set`.
        needs_members: Whether it needs known members, which excludes it from the black-box task.
    """

    def register(function: Callable[..., Scores]) -> Attack:
        arguments, settings = split_signature(name, function, "(model, context, queries)")
        model_annotation = next(iter(arguments.values())).annotation
        default_access = "graybox" if needs_members else "blackbox"
        access_by_annotation: dict[Any, str] = {
            GrayBox: default_access,
            None: default_access,
            inspect.Parameter.empty: default_access,
            WhiteBox: "whitebox",
            **{interface: access for access, interface in INTERFACE_BY_ACCESS.items()},
        }
        require(
            model_annotation in access_by_annotation,
            f"{name}: annotate the model as GrayBox, WhiteBox or None, or for a generator as "
            "TextOutput, Probabilities, Distributions or Weights.",
        )
        access = access_by_annotation[model_annotation]
        return Attack(name, function, settings, access, blind=model_annotation is None)

    require(isinstance(name, str), 'give the attack a name: @attack("my-attack").')
    return register
