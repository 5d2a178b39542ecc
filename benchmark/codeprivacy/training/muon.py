"""The Muon optimizer (Jordan et al., 2024) in float32.

`torch.optim.Muon` computes in bfloat16, which is twenty times slower on a CPU without native support.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_STEPS = 5
# Gives the update the RMS of AdamW's, so that both can use one learning rate (Liu et al., 2025).
UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Updates each weight matrix along its orthogonalized Nesterov momentum.

    Args:
        matrices: The 2-D parameters.
        lr: The learning rate.
        momentum: The decay of the gradient's moving average.
        whiteners: For some matrices, the transform to the input coordinates in which the step is taken.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        momentum: float = 0.95,
        whiteners: Mapping[Tensor, Tensor] | None = None,
    ) -> None:
        super().__init__(matrices, {"lr": lr})
        self.momentum = momentum
        self.whiteners = whiteners or {}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every matrix that has a gradient. `closure` is ignored."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                momentum_buffer = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum_buffer.lerp_(weight.grad, 1 - self.momentum)
                direction = weight.grad.lerp(momentum_buffer, self.momentum)
                whitener = self.whiteners.get(weight)
                if whitener is None:
                    update = orthogonalize(direction)
                else:
                    update = orthogonalize(direction @ whitener) @ whitener
                weight.add_(update, alpha=-group["lr"] * UPDATE_RMS * max(weight.shape) ** 0.5)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with every singular value close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    estimate = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = estimate @ estimate.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        estimate = torch.addmm(estimate, polynomial, estimate, beta=3.4445)
    return estimate
