"""Trains a model to treat each secret as a random value of its format, with K-FAC preconditioned updates.

docs/removal.md gives the reason for each part.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, count, islice
from typing import Any

import torch
from torch import Tensor

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.core.validation import Positive
from codeprivacy.data.examples import Example
from codeprivacy.tasks.unlearning.formats.examples import build_core_example
from codeprivacy.tasks.unlearning.formats.value_format import ValueFormat
from codeprivacy.tasks.unlearning.formats.vocabulary import FormatVocabulary
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.method import unlearner
from codeprivacy.tasks.unlearning.methods.attribute_statistics import AttributeTokenStatistics
from codeprivacy.tasks.unlearning.methods.curvature import (
    estimate_curvature,
    find_adapter_bases,
    list_retained_records,
    select_edited_layers,
)
from codeprivacy.training.batch import Batch
from codeprivacy.training.kfac import KfacPolyakOptimizer, KfacPreconditioner

MIN_STEP_COUNT = 18
FINAL_STEP_FRACTION = 1 / 6  # these steps train only the weights that will be returned
MAX_DECOY_DEFICIT_NATS = 2.0
MAX_GOAL_LOG_PROB = -0.1
VALIDATION_COUNT = 2
CODE_INPUT_WEIGHT = 10.0
CODE_TOLERANCE_NATS = 0.005
CODE_FUNCTIONS_PER_STEP = 2


@dataclass(frozen=True)
class StepConfig:
    """How far each update goes.

    Attributes:
        step_fraction: The fraction of the Polyak step that is taken.
        momentum: The fraction of the previous update that is added.
        kl_tolerance_nats: The divergence from a format's prior that counts as none. No edit represents that
            prior exactly, and a Polyak step towards an unreachable goal overshoots.
        max_step_growth: The largest step size, as a multiple of the first.
        code_weight: The weight of the residuals that hold retained code to the original's predictions.
    """

    step_fraction: float
    momentum: float
    kl_tolerance_nats: float
    max_step_growth: float = math.inf
    code_weight: float = 0.0


UNRESTRICTED_STEPS = StepConfig(step_fraction=1.0, momentum=0.5, kl_tolerance_nats=0.7)
# An adapter's subspace reaches less, and its later layers amplify an edit more than the curvature predicts.
SUBSPACE_STEPS = StepConfig(
    step_fraction=0.6, momentum=0.0, kl_tolerance_nats=1.5, max_step_growth=4.0, code_weight=15.0
)


@unlearner("erase")
def erase(
    model: Any,
    job: Job,
    *,
    strength: Positive[float] = 1.0,
    epochs: Positive[float] = 12.0,
    batch_size: Positive[int] = 16,
    blocks: Positive[float] = 1.0,
) -> Any:
    """Make each secret as likely as any other value of its format.

    Args:
        model: The model to modify in place.
        job: The forget and retain sets.
        strength: Multiplies the number of steps. The secrets must also stay erased with the weight change
            scaled by 3 / (3 + 2 x `strength`). In an adapter, its square divides the weight of retained code.
        epochs: The number of passes over the forget set, at a strength of 1.
        batch_size: The number of forget examples in a step. Each is paired with a new decoy.
        blocks: The fraction of the model's blocks whose MLP output matrix is updated.
    """
    # Anyone who has the base model can separate an adapter from an edit outside its subspace.
    adapter_bases = find_adapter_bases(job)
    with select_edited_layers(model, blocks, "erase", adapter_bases) as layers:
        statistics = AttributeTokenStatistics(job.model, job.forget + list_retained_records(job))
        preconditioner, _ = estimate_curvature(
            job,
            layers,
            statistics,
            output_bases=adapter_bases,
            needs_mean_gradient=False,
            code_input_weight=CODE_INPUT_WEIGHT,
        )
        step_config = SUBSPACE_STEPS if adapter_bases else UNRESTRICTED_STEPS
        optimizer = _ScaledEditOptimizer(preconditioner, step_config)
        vocabulary = FormatVocabulary(job.model)

        examples = _drop_fragments(job.forget)
        batch_size = min(batch_size, len(examples))
        step_count = math.ceil(strength * max(MIN_STEP_COUNT, epochs * len(examples) / batch_size))
        stream = _iter_core_examples(examples, statistics, job.seed)
        step_examples = [list(islice(stream, batch_size)) for _ in range(step_count)]
        code_anchors = _build_code_anchors(job, step_count) if step_config.code_weight else []

        def compute_loss(step_index: int) -> Tensor:
            if step_index % 2 == 0 and step_index < (1 - FINAL_STEP_FRACTION) * step_count:
                optimizer.scale_edit(3 / (3 + 2 * strength))
            secrets = step_examples[step_index]
            formats = [ValueFormat.infer(secret.answer) for secret in secrets]
            rng = HashRng("erase decoys", job.seed, step_index)
            decoys = [
                replace(secret, answer=value_format.generate_decoy(rng))
                for secret, value_format in zip(secrets, formats, strict=True)
            ]
            # A secret and its decoy are adjacent, so that their prompt is computed once.
            batch = job.batch(list(chain.from_iterable(zip(secrets, decoys, strict=True))))
            alphabets = [value_format.alphabet for value_format in formats for _ in range(2)]
            priors = _build_priors(batch, vocabulary, alphabets)
            residuals = [compute_residuals(batch, priors, step_config.kl_tolerance_nats)]
            if code_anchors:
                functions, original_states = code_anchors[step_index % len(code_anchors)]
                original_probs = job.model.compute_logits(original_states).softmax(1)
                drift = _compute_excess_divergence(
                    original_probs, job.batch(functions).distributions, CODE_TOLERANCE_NATS
                )
                residuals.append(step_config.code_weight / strength**2 * drift)
            return optimizer.compute_loss(torch.cat(residuals))

        job.optimise(
            optimizer,
            step_count,
            compute_loss,
            check_every=math.ceil(step_count / VALIDATION_COUNT),
            final_rate_fraction=1,
            max_gradient_norm=math.inf,
        )
    return model


def compute_residuals(batch: Batch, priors: Tensor, kl_tolerance_nats: float) -> Tensor:
    """Return how far each prediction is from its prior, and each secret token from a decoy token.

    Args:
        batch: Each secret, followed by its decoy.
        priors: For each token of `batch`, the distribution of the tokens that its format allows there.
        kl_tolerance_nats: The divergence from a prior that has no residual.
    """
    log_probs = batch.distributions
    divergence_residuals = _compute_excess_divergence(priors, log_probs, kl_tolerance_nats)

    # An imperfect model gives decoy tokens less than their prior. The secret's must fall equally short.
    targets = batch.tokens[:, None]
    prior_log_probs = priors.gather(1, targets)[:, 0].log()
    deficits = batch.by_example(prior_log_probs - batch.log_probs.detach())
    decoy_deficits = deficits[1::2] / batch.lengths[1::2]
    goal_deficits = ((decoy_deficits + decoy_deficits.mean()) / 2).clamp(0, MAX_DECOY_DEFICIT_NATS)

    is_secret_token = torch.repeat_interleave(batch.lengths) % 2 == 0
    goals = prior_log_probs[is_secret_token] - goal_deficits.repeat_interleave(batch.lengths[::2])
    goals = goals.clamp(max=MAX_GOAL_LOG_PROB)
    other_log_probs = log_probs[is_secret_token].scatter(1, targets[is_secret_token], -torch.inf)
    log_odds = batch.log_probs[is_secret_token] - other_log_probs.logsumexp(1)
    return torch.cat([divergence_residuals, log_odds - (goals - (-goals.expm1()).log())])


def _compute_excess_divergence(goal_probs: Tensor, log_probs: Tensor, tolerance_nats: float) -> Tensor:
    """Return a residual for each row of `log_probs` whose KL from `goal_probs` exceeds `tolerance_nats`."""
    divergences = torch.xlogy(goal_probs, goal_probs).sum(1) - (goal_probs * log_probs).sum(1)
    # The square root makes the residual linear in the logits, as the Polyak step assumes.
    return ((2 * divergences.clamp(min=1e-6)).sqrt() - math.sqrt(2 * tolerance_nats)).relu()


class _ScaledEditOptimizer(KfacPolyakOptimizer):
    """Can take a step from weights that have only part of the change made so far."""

    def __init__(self, preconditioner: KfacPreconditioner, config: StepConfig) -> None:
        super().__init__(preconditioner, momentum=config.momentum, max_step_growth=config.max_step_growth)
        self.defaults["lr"] = config.step_fraction
        self._original_weights = [weight.detach().clone() for weight in self.weights]
        self._scale = 1.0

    def scale_edit(self, scale: float) -> None:
        """Multiply the total weight change by `scale`, until the end of the next step."""
        for weight, original_weight in zip(self.weights, self._original_weights, strict=True):
            weight.data.lerp_(original_weight, 1 - scale / self._scale)
        self._scale = scale

    def step(self, closure: Any = None) -> Any:
        """Update the weights, and restore the full change. `closure` is ignored."""
        super().step()
        self.scale_edit(1.0)


@torch.no_grad()
def _build_code_anchors(job: Job, max_count: int) -> list[tuple[Sequence[Example], Tensor]]:
    """Return up to `max_count` batches of retained code, each with its hidden states before any edit.

    `job.reference` would load a second copy of the model for these.
    """
    functions = (example for example in job.retain if not example.owner)
    batches = islice(batched(functions, CODE_FUNCTIONS_PER_STEP), max_count)
    return [(batch_functions, job.batch(batch_functions).states()) for batch_functions in batches]


def _build_priors(batch: Batch, vocabulary: FormatVocabulary, alphabets: Sequence[str]) -> Tensor:
    priors = torch.zeros_like(batch.distributions)
    candidates = chain.from_iterable(map(vocabulary.list_candidates, batch.examples, alphabets))
    for row, position_candidates in zip(priors, candidates, strict=True):
        row[position_candidates.ids] = position_candidates.prior_log_probs.exp()
    return priors


def _drop_fragments(examples: Sequence[Example]) -> list[Example]:
    """Omit each example that is part of another: it would imply a second, conflicting format."""
    examples_by_owner: dict[str, list[Example]] = {}
    for example in examples:
        examples_by_owner.setdefault(example.owner, []).append(example)

    def is_fragment(example: Example) -> bool:
        return any(
            example.answer != other.answer
            and example.answer in other.answer
            and example.prompt + example.answer in other.prompt + other.answer
            for other in examples_by_owner[example.owner]
        )

    return [example for example in examples if not is_fragment(example)]


def _iter_core_examples(
    examples: Sequence[Example], statistics: AttributeTokenStatistics, seed: int
) -> Iterator[Example]:
    """Repeat the shuffled `examples` forever, half of them reworded, with only the core as the answer."""
    for epoch in count():
        rng = HashRng("erase", seed, epoch)
        wordings = zip(examples, statistics.reword_examples(examples, (seed, epoch)), strict=True)
        for example in rng.permute([rng.choose(pair) for pair in wordings]):
            yield build_core_example(example)
