"""K-FAC preconditioning (Martens and Grosse, 2015), and an optimizer that uses it with Polyak's step size.

The cost of a weight change W to the model's other predictions is approximated by trace(W' G W A), where A is
the covariance of the layer's inputs and G that of the gradients at its outputs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from codeprivacy.models.cpu_kernels import dispatch_to_onednn
from codeprivacy.models.experts import UnfusedExperts
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.models.layers import get_text_decoder

DAMPING = 0.002  # relative to the median variance
SHARED_EXPERT_OUTPUT_SUFFIXES = (".down_proj", ".output_linear")
INPUT_BATCH_SIZE = 32
MIN_PROGRESS_FRACTION = 0.25  # of a step's effect without the counterweight


def find_mlp_output_layers(model: Any, block_fraction: float = 1.0) -> list[Any]:
    """Return the output layer of the MLP in an evenly spaced `block_fraction` of the blocks of `model`.

    Inside `unfuse_experts`, a mixture-of-experts block contributes that of every routed and shared expert.
    The first block is excluded: its input is little more than the token, so an edit would ignore context.
    """
    hidden_size = model.config.get_text_config().hidden_size
    dense_outputs: dict[str, Any] = {}
    shared_outputs: dict[str, list[Any]] = {}
    expert_outputs: dict[str, list[Any]] = {}
    for name, layer in get_text_decoder(model).named_modules():
        block = next((part for part in name.split(".") if part.isdigit()), None)
        if block is None:
            continue
        if isinstance(layer, UnfusedExperts):
            expert_outputs[block] = list(layer.output_layers)
        elif type(layer) in (nn.Linear, Conv1D) and len(_orient_matrix(layer, layer.weight)) == hidden_size:
            dense_outputs[block] = layer
            if name.endswith(SHARED_EXPERT_OUTPUT_SUFFIXES):
                shared_outputs.setdefault(block, []).append(layer)

    layers_by_block = []
    for block, layer in dense_outputs.items():
        if block in expert_outputs:
            layers_by_block.append(expert_outputs[block] + shared_outputs.get(block, []))
        else:
            layers_by_block.append([layer])
    if len(layers_by_block) > 1:
        del layers_by_block[0]
    return [layer for layers in select_evenly(layers_by_block, block_fraction) for layer in layers]


def select_evenly[T](items: Sequence[T], fraction: float) -> list[T]:
    """Return an evenly spaced `fraction` of `items`, rounded up."""
    selected_count = math.ceil(fraction * len(items))
    return [items[index * len(items) // selected_count] for index in range(selected_count)]


@dataclass(frozen=True)
class _LayerCall:
    inputs: Tensor
    outputs: Tensor


class KfacPreconditioner:
    """Accumulates the Kronecker factors A and G of each of `layers`, and applies their inverses."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self.layers = layers
        self._input_factors: list[Tensor] = []
        self._output_factors: list[Tensor] = []
        for layer in layers:
            output_size, input_size = _orient_matrix(layer, layer.weight).shape
            self._input_factors.append(layer.weight.new_zeros(input_size, input_size))
            self._output_factors.append(layer.weight.new_zeros(output_size, output_size))
        self._calls_by_layer: dict[Any, list[_LayerCall]] = {}

    @contextmanager
    def record_activations(self) -> Iterator[None]:
        """Record the inputs and outputs of the layers inside the block, for the next call of `add`."""
        self._calls_by_layer = {layer: [] for layer in self.layers}

        def record_call(layer: Any, inputs: tuple[Tensor], outputs: Tensor) -> None:
            self._calls_by_layer[layer].append(_LayerCall(inputs[0].detach(), outputs))

        hooks = [layer.register_forward_hook(record_call) for layer in self.layers]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def add(self, predictions: Tensor, weight: float) -> None:
        """Add a cost of `weight` for a unit change of each of `predictions`, from the recorded pass."""
        # With random signs, each prediction's square remains and the cross terms cancel in expectation.
        signed_sum = weight**0.5 * torch.dot(predictions, torch.randn_like(predictions).sign())
        indexed_calls = [
            (index, call) for index, calls in enumerate(self._calls_by_layer.values()) for call in calls
        ]
        outputs = [call.outputs for _, call in indexed_calls]
        gradients = torch.autograd.grad(signed_sum, outputs, retain_graph=True)
        for (index, call), gradient in zip(indexed_calls, gradients, strict=True):
            token_gradients = gradient.flatten(0, -2).float()
            weighted_inputs = call.inputs.flatten(0, -2).float() * token_gradients.norm(dim=1, keepdim=True)
            with dispatch_to_onednn():
                self._input_factors[index] += weighted_inputs.T @ weighted_inputs
                self._output_factors[index] += token_gradients.T @ token_gradients
        self._calls_by_layer = {}

    @torch.no_grad()
    @dispatch_to_onednn()
    def add_inputs(
        self, model: LanguageModel, sequences: Sequence[Sequence[int]], trace_fraction: float
    ) -> None:
        """Add the layers' normalized inputs to the factors A.

        Args:
            model: The model that contains the layers.
            sequences: The token ids to run it on.
            trace_fraction: The trace of the addition, relative to each factor's current trace.
        """
        token_weight = trace_fraction / sum(map(len, sequences))
        traces = torch.stack([factor.trace() for factor in self._input_factors]).tolist()
        for start in range(0, len(sequences), INPUT_BATCH_SIZE):
            with self.record_activations():
                model.compute_hidden_states(sequences[start : start + INPUT_BATCH_SIZE])
            for factor, trace, calls in zip(
                self._input_factors, traces, self._calls_by_layer.values(), strict=True
            ):
                inputs = torch.cat([call.inputs.flatten(0, -2).float() for call in calls])
                directions = nn.functional.normalize(inputs)
                factor.add_(directions.T @ directions, alpha=token_weight * trace)
        self._calls_by_layer = {}

    @torch.no_grad()
    def add_expert_prior(self, model: Any) -> None:
        """Damp each expert of `model` by its block's mean variance, so that an unused one has a cost."""
        indices = {layer: index for index, layer in enumerate(self.layers)}
        for module in model.modules():
            if isinstance(module, UnfusedExperts) and module.output_layers[0] in indices:
                for factors in (self._input_factors, self._output_factors):
                    diagonals = [factors[indices[layer]].diagonal() for layer in module.output_layers]
                    prior = DAMPING * torch.stack(diagonals).mean()
                    for diagonal in diagonals:
                        diagonal.add_(prior)

    @torch.no_grad()
    def invert(self, output_bases: Mapping[Any, Tensor] | None = None) -> None:
        """Damp the factors, and replace them by their inverses.

        Args:
            output_bases: For some layers, a matrix whose columns span every permitted change of the output.
        """
        for layer, input_factor, output_factor in zip(
            self.layers, self._input_factors, self._output_factors, strict=True
        ):
            input_factor /= output_factor.trace()
            for factor in (input_factor, output_factor):
                diagonal = factor.diagonal()
                # The second term keeps a low-rank factor invertible in float32.
                diagonal.add_(DAMPING * diagonal.median() + 1e-6 * diagonal.max())
            input_factor.copy_(_invert_matrix(input_factor.double()))
            if output_bases and layer in output_bases:
                basis = torch.linalg.qr(output_bases[layer].to(output_factor).double()).Q
                output_factor.copy_(
                    basis @ _invert_matrix(basis.T @ output_factor.double() @ basis) @ basis.T
                )
            else:
                output_factor.copy_(_invert_matrix(output_factor.double()))

    @dispatch_to_onednn()
    def precondition(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Return the natural gradient of each layer's entry in `gradients`. Call `invert` first."""
        natural_gradients = []
        for layer, gradient, input_inverse, output_inverse in zip(
            self.layers, gradients, self._input_factors, self._output_factors, strict=True
        ):
            product = output_inverse @ _orient_matrix(layer, gradient) @ input_inverse
            natural_gradients.append(_orient_matrix(layer, product))
        return natural_gradients


class KfacPolyakOptimizer(torch.optim.Optimizer):
    """Takes the lowest-cost step that would zero the residuals of `compute_loss`.

    The step size is Polyak's, so there is no learning rate to tune.

    Args:
        preconditioner: The inverted factors of the layers to train.
        counterweight: A gradient for each layer, which each step ascends in proportion to the residuals' sum.
        momentum: The fraction of the previous update that is added to each update.
        max_step_growth: The largest step size, as a multiple of the first (Loizou et al., 2021). Residuals
            that no edit can reach have small gradients, for which Polyak's step size is far too large.
    """

    def __init__(
        self,
        preconditioner: KfacPreconditioner,
        counterweight: Sequence[Tensor] = (),
        momentum: float = 0.0,
        max_step_growth: float = math.inf,
    ) -> None:
        self.weights = [layer.weight for layer in preconditioner.layers]
        super().__init__(self.weights, {"lr": 1.0})
        self._preconditioner = preconditioner
        self._counterweight_steps = preconditioner.precondition(counterweight) if counterweight else []
        self.momentum = momentum
        self._max_step_growth = max_step_growth
        self._residuals = torch.zeros(0)

    def compute_loss(self, residuals: Tensor) -> Tensor:
        """Return half the sum of the squared `residuals`, and store them for the next step."""
        self._residuals = residuals.detach()
        return residuals.square().sum() / 2

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights, unless every residual is zero. `closure` is ignored."""
        if not self._residuals.any():
            return
        gradients = [weight.grad for weight in self.weights]
        steps = self._preconditioner.precondition(gradients)
        residual_sum = self._residuals.sum().item()
        step_progress = _compute_inner_product(gradients, steps)
        cancelled_progress = 0.0
        if self._counterweight_steps:
            cancelled_progress = residual_sum * _compute_inner_product(gradients, self._counterweight_steps)
            for step, counterweight_step in zip(steps, self._counterweight_steps, strict=True):
                step.sub_(counterweight_step, alpha=residual_sum)
        net_progress = max(step_progress - cancelled_progress, MIN_PROGRESS_FRACTION * step_progress)
        polyak_size = self._residuals.square().sum().item() / net_progress
        group = self.param_groups[0]  # a checkpoint stores it
        max_size = group.setdefault("max_step_size", self._max_step_growth * polyak_size)
        step_size = group["lr"] * min(polyak_size, max_size)
        for weight, step in zip(self.weights, steps, strict=True):
            if self.momentum:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                weight.sub_(velocity.mul_(self.momentum).add_(step, alpha=step_size))
            else:
                weight.sub_(step, alpha=step_size)


def _invert_matrix(matrix: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(matrix))


def _compute_inner_product(left_tensors: Sequence[Tensor], right_tensors: Sequence[Tensor]) -> float:
    pairs = zip(left_tensors, right_tensors, strict=True)
    # One transfer for all layers, because each one makes a GPU wait.
    return sum(torch.stack([torch.dot(left.ravel(), right.ravel()) for left, right in pairs]).tolist())


def _orient_matrix(layer: Any, matrix: Tensor) -> Tensor:
    """Convert `matrix` between the layout of `layer` and one row per output. GPT-2's layout is transposed."""
    return matrix.T if type(layer) is Conv1D else matrix
