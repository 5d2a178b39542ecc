"""Unlearning that acts on the activations of a hidden layer."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, normalize

from codeprivacy.core.validation import Positive, require
from codeprivacy.tasks.unlearning.job import Step
from codeprivacy.tasks.unlearning.method import unlearner


@unlearner("rmu")
def representation_misdirection(
    step: Step, *, depth: float = 0.5, steering: Positive[float] = 1.0, retain_weight: float = 10.0
) -> Tensor:
    """Send a middle layer's activations on the secrets to one random direction (Li et al., 2024).

    Args:
        step: The batches.
        depth: The position of the layer, as a fraction of the model's blocks.
        steering: The norm of the steering vector, relative to the median activation norm, which
            differs widely between models.
        retain_weight: The weight of the change in the retain set's activations.
    """
    require(0 < depth <= 1, f"depth is a fraction of the model's blocks, above 0 and at most 1, not {depth}.")
    layer = max(1, round(depth * step.forget.layers))
    forget_states = step.forget.states(layer)
    reference_states = step.retain.reference.states(layer)
    random_vector = torch.rand(forget_states.shape[1], generator=torch.Generator().manual_seed(0))
    direction = normalize(random_vector, dim=0).to(forget_states.device)
    steering_vector = steering * reference_states.norm(dim=1).median() * direction
    forget_loss = mse_loss(forget_states, steering_vector.expand_as(forget_states))
    return forget_loss + retain_weight * mse_loss(step.retain.states(layer), reference_states)
