"""Losses that treat each token of a secret separately."""

import math

from torch import Tensor
from torch.nn.functional import one_hot

from codeprivacy.core.validation import Positive
from codeprivacy.tasks.unlearning.job import Step
from codeprivacy.tasks.unlearning.method import unlearner


@unlearner("undial")
def self_distillation(step: Step, *, beta: Positive[float] = 10.0, retain_weight: float = 1.0) -> Tensor:
    """Learn the original's predictions with each secret token's logit lowered (Dong et al., 2024).

    `beta` is subtracted from that logit, and `retain_weight` multiplies the NLL of `step.retain`.
    """
    reference_log_probs = step.forget.reference.distributions
    penalty = beta * one_hot(step.forget.tokens, reference_log_probs.shape[1])
    soft_labels = (reference_log_probs - penalty).softmax(dim=1)
    forget_loss = -(soft_labels * step.forget.distributions).sum(dim=1).mean()
    return forget_loss + retain_weight * step.retain.nll()


@unlearner("wga")
def weighted_ascent(step: Step, *, beta: Positive[float] = 1.0, retain_weight: float = 1.0) -> Tensor:
    """Ascend on each secret token in proportion to how likely it still is (Wang et al., 2025).

    A token's weight is its probability to the power `beta`. `retain_weight` multiplies the retain NLL.
    """
    log_probs = step.forget.log_probs
    token_weights = (beta * log_probs.detach()).exp()
    return (token_weights * log_probs).mean() + retain_weight * step.retain.nll()


@unlearner("satimp")
def saturation_importance(
    step: Step, *, saturation: Positive[float] = 5.0, importance: float = 1.0, retain_weight: float = 0.1
) -> Tensor:
    """Ascend on the secret tokens that are likely but not certain (Yang et al., 2025).

    A token of probability p has the weight p^`saturation` x (1 - p)^`importance`. `retain_weight` multiplies
    the NLL of `step.retain`.
    """
    log_probs = step.forget.log_probs
    probabilities = log_probs.detach().exp()
    token_weights = probabilities**saturation * (1 - probabilities) ** importance
    return (token_weights * log_probs).mean() + retain_weight * step.retain.nll()


@unlearner("prod")
def probabilistic_redistribution(step: Step, *, top_p: Positive[float] = 0.8) -> Tensor:
    """Learn the original's predictions without each secret token (Jiang et al., 2025).

    The remaining tokens are cut to the smallest set with `top_p` of their probability.
    """
    labels = step.forget.tokens[:, None]
    probabilities = step.forget.reference.distributions.scatter(1, labels, -math.inf).softmax(dim=1)
    sorted_probabilities, token_ids = probabilities.sort(dim=1, descending=True)
    is_in_nucleus = sorted_probabilities.cumsum(dim=1) - sorted_probabilities <= top_p
    soft_labels = probabilities.scatter(1, token_ids, sorted_probabilities.where(is_in_nucleus, 0))
    soft_labels /= soft_labels.sum(dim=1, keepdim=True)
    return -(soft_labels * step.forget.distributions).sum(dim=1).mean()


@unlearner("code-eraser", rate=3e-5)
def code_eraser(
    step: Step, *, context_weight: float = 0.1, kl_weight: float = 0.1, retain_weight: float = 0.1
) -> Tensor:
    """Ascend on the secret while descending on the code around it (Chu et al., 2025).

    `context_weight` multiplies the NLL of the prompts. `kl_weight` and `retain_weight` multiply the KL
    divergence from the reference, which is maximized on `step.forget` and minimized on `step.retain`.
    """
    forget = step.forget
    forget_loss = -forget.nll() + context_weight * forget.context.nll() - kl_weight * forget.kl()
    return forget_loss + retain_weight * step.retain.kl()
