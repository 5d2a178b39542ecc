"""The three methods of "Mitigating Sensitive Information Leakage in LLMs4Code through Machine Unlearning"."""

from torch import Tensor

from codeprivacy.tasks.unlearning.job import Step
from codeprivacy.tasks.unlearning.method import unlearner


@unlearner("ga")
def gradient_ascent(step: Step) -> Tensor:
    """Make the secrets less likely, with nothing to hold the rest in place."""
    return -step.forget.nll()


@unlearner("ga-gd")
def gradient_difference(step: Step) -> Tensor:
    """Ascend on the secrets while descending on the retain set (Liu et al., 2022)."""
    return -step.forget.nll() + step.retain.nll()


@unlearner("ga-kl")
def ascent_with_kl(step: Step, *, per_sequence: bool = False) -> Tensor:
    """Ascend on the secrets while matching the original's predictions on the retain set.

    `per_sequence` selects the paper's Eq. 4, which includes the prompts and weights all examples equally.
    """
    forget_loss = -step.forget.nll()
    if per_sequence:
        return forget_loss + step.retain.whole.kl(per_example=True)
    return forget_loss + step.retain.kl()
