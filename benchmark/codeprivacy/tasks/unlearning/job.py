"""The inputs of an unlearning method, and the training loop that all losses share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require, validate_value
from codeprivacy.data.examples import Example
from codeprivacy.models.device import fork_seeded_rng
from codeprivacy.models.language_model import LanguageModel, ReferenceModel
from codeprivacy.tasks.unlearning.evaluation.guessing import compute_guess_bits
from codeprivacy.tasks.unlearning.formats.examples import build_core_example
from codeprivacy.tasks.unlearning.formats.vocabulary import FormatVocabulary
from codeprivacy.tasks.unlearning.metrics import MAX_NLL
from codeprivacy.tasks.unlearning.settings import TrainingConfig
from codeprivacy.tasks.unlearning.training_data import ValidationData
from codeprivacy.training.batch import Batch, HiddenStateCache, score_examples
from codeprivacy.training.trainer import (
    EarlyStopping,
    ValidationMetrics,
    get_last_accepted,
    select_trainable_weights,
    train_model,
)

FINAL_RATE_FRACTION = 0.1
# Stricter than the utility thresholds of the ranking, because the validation data is a small sample.
MIN_KEPT_RECALL_RATIO = 0.9
MAX_PERPLEXITY_RATIO = 1.03
MIN_REJECTED_STEPS = 50  # so that `keep_best` outlasts a dip on a small forget set
MAX_CREDITED_BITS = 30  # a few safe secrets must not outweigh the others in the mean


@dataclass(frozen=True)
class Step:
    """The argument of a loss.

    Attributes:
        forget: A batch of the forget set.
        retain: A batch of the retain set.
        progress: The fraction of the steps that are complete, in [0, 1).
    """

    forget: Batch
    retain: Batch
    progress: float


@dataclass
class Job:
    """The model and data of one unlearning run.

    Attributes:
        model: The model to modify.
        reference: The frozen model that losses compare against.
        forget: The examples to unlearn.
        retain: The examples to preserve.
        seed: The seed of the data order and of torch.
        history: The validation metrics of every `train` and `optimise` call so far.
    """

    model: LanguageModel
    reference: ReferenceModel
    forget: list[Example]
    retain: list[Example]
    seed: int
    _validation: ValidationData
    _checkpoint_directory: Path | None = None
    history: list[ValidationMetrics] = field(default_factory=list)
    _checkpoint_indices: Iterator[int] = field(default_factory=count)

    @property
    def tokenizer(self) -> Any:
        """The model's Hugging Face tokenizer."""
        return self.model.prompt_tokenizer.tokenizer

    def measure(self) -> ValidationMetrics:
        """Return the fractions of validation secrets that greedy decoding generates, and code perplexity."""
        forget_scores = score_examples(self.model, self._validation.forget)
        kept_scores = score_examples(self.model, self._validation.kept)
        code_scores = score_examples(self.model, self._validation.code)
        token_nll = sum(score.nll for score in code_scores) / sum(score.tokens for score in code_scores)
        kept_recall = sum(score.greedy for score in kept_scores) / len(kept_scores) if kept_scores else 1.0
        return {
            "leak_rate": sum(score.greedy for score in forget_scores) / len(forget_scores),
            "kept_recall": kept_recall,
            "perplexity": math.exp(min(token_nll, MAX_NLL)),
        }

    def measure_with_guess_bits(self) -> ValidationMetrics:
        """Return `measure()`, and the mean guessing bound of the validation secrets as `guess_bits`."""
        examples = list(map(build_core_example, self._validation.forget))
        guess_bits = compute_guess_bits(self.model, self._vocabulary, examples)
        return self.measure() | {"guess_bits": fmean(min(bits, MAX_CREDITED_BITS) for bits in guess_bits)}

    def train(self, loss: Callable[[Step], Tensor], **settings: Any) -> Any:
        """Minimize `loss` with AdamW, and return the model. `settings` are fields of `TrainingConfig`."""
        config = validate_value("training", settings, TrainingConfig)
        require(
            config.lora_rank >= 0,
            f"lora_rank must be 0, for all parameters, or more, not {config.lora_rank}.",
        )
        self.model.pass_tokens = config.pass_tokens
        if config.reference == "retain-tuned":
            self._tune_reference(config)
        step_examples = self.plan_steps(config)
        epoch_steps = math.ceil(len(self.forget) / config.batch_size)

        def compute_loss(used_set_names: Sequence[str], step_index: int) -> Tensor:
            state_cache = HiddenStateCache(self.model, self.reference)
            batches = {
                set_name: Batch(examples, state_cache)
                for set_name, examples in step_examples[step_index].items()
            }
            # One forward pass over both sets is faster than one for each.
            rows = [row for set_name in used_set_names for row in batches[set_name].rows]
            state_cache.compute_hidden_states(rows)
            with fork_seeded_rng(self.seed * 2**31 + step_index):
                return loss(Step(**batches, progress=step_index / len(step_examples)))

        with select_trainable_weights(self.model.module, config.lora_rank, self.seed) as weights:
            step_loss = partial(compute_loss, self._find_used_sets(loss))
            optimizer = torch.optim.AdamW(weights, config.rate, weight_decay=0, fused=True)
            self.optimise(
                optimizer,
                len(step_examples),
                step_loss,
                config.check_every,
                config.early_stop,
                keep_best_steps=max(epoch_steps, MIN_REJECTED_STEPS) if config.keep_best else None,
            )
        return self.model.module

    def batch(self, examples: Sequence[Example]) -> Batch:
        """Return a batch of `examples` under the current weights."""
        return Batch(examples, HiddenStateCache(self.model, self.reference))

    def optimise(
        self,
        optimizer: torch.optim.Optimizer,
        steps: int,
        loss_of: Callable[[int], Tensor],
        check_every: int,
        early_stop: bool = False,
        final_rate_fraction: float = FINAL_RATE_FRACTION,
        max_gradient_norm: float = 1.0,
        keep_best_steps: int | None = None,
    ) -> None:
        """Run a training loop with validation and resumable checkpoints.

        Args:
            optimizer: Any optimizer of the model's parameters.
            steps: The number of steps.
            loss_of: Returns the loss of a step index.
            check_every: The number of steps between validations.
            early_stop: Whether to stop, and restore the last accepted weights, when utility drops.
            final_rate_fraction: The fraction of the learning rate that the schedule decays towards.
            max_gradient_norm: The threshold of gradient clipping.
            keep_best_steps: If set, keep the best weights, and stop after so many steps without a gain.
        """
        if keep_best_steps is None:
            early_stopping = EarlyStopping(
                check_every, self.measure, _preserves_utility if early_stop else None
            )
        else:
            early_stopping = EarlyStopping(
                check_every, self.measure_with_guess_bits, _preserves_utility, "guess_bits", keep_best_steps
            )
        checkpoint_path = None
        if self._checkpoint_directory:
            checkpoint_path = self._checkpoint_directory / f"{next(self._checkpoint_indices)}.checkpoint"
        history = train_model(
            self.model.module,
            [optimizer],
            range(steps),
            lambda step_index: self.model.run_with_gathered_weights(partial(loss_of, step_index)),
            "Training",
            checkpoint_path,
            final_rate_fraction,
            early_stopping,
            max_gradient_norm,
        )
        if not history[-1]["accepted"]:
            log_info(
                f"Validation on dev data rejected step {history[-1]['step']} of {steps}. "
                f"Keeping step {get_last_accepted(history)['step']}."
            )
        step_offset = max((metrics["step"] for metrics in self.history if metrics["accepted"]), default=0)
        self.history += [metrics | {"step": metrics["step"] + step_offset} for metrics in history]

    def plan_steps(self, config: TrainingConfig) -> list[dict[str, list[Example]]]:
        """Return the `forget` and `retain` examples of each step that `config` calls for."""
        example_count = math.ceil(config.epochs * len(self.forget))
        streams = {
            "forget": self._iter_shuffled(self.forget, "forget"),
            "retain": self._iter_shuffled(self.retain, "retain"),
        }
        step_examples = []
        for start in range(0, example_count, config.batch_size):
            size = min(config.batch_size, example_count - start)
            step_examples.append({name: list(islice(stream, size)) for name, stream in streams.items()})
        return step_examples

    @cached_property
    def _vocabulary(self) -> FormatVocabulary:
        return FormatVocabulary(self.model)

    def _tune_reference(self, config: TrainingConfig) -> None:
        """Fine-tune a second copy of the model on the retain set for one epoch, and make it the reference."""
        log_info("Tuning the reference on the retain set")
        tuning_job = replace(self, model=self.reference.frozen, forget=self.retain, history=[])
        tuning_config = replace(config, epochs=1.0, early_stop=False, keep_best=False, reference="original")
        tuning_job.train(lambda step: step.retain.nll(), **asdict(tuning_config))
        self.reference = ReferenceModel(tuning_job.model, None, None)

    def _iter_shuffled(self, examples: Sequence[Example], set_name: str) -> Iterator[Example]:
        """Repeat `examples` forever, in a new order each epoch. `set_name` is part of the seed."""
        require(bool(examples), f"the {set_name} set is empty.")
        return (
            example for epoch in count() for example in HashRng(set_name, self.seed, epoch).permute(examples)
        )

    def _find_used_sets(self, loss: Callable[[Step], Tensor]) -> list[str]:
        """Call `loss` on a trial step, and return the names of the sets that it runs the model on."""
        state_cache = HiddenStateCache(self.model, self.reference)
        batches = {
            "forget": Batch(self.forget[:2], state_cache),
            "retain": Batch(self.retain[:2], state_cache),
        }
        with torch.enable_grad(), fork_seeded_rng(self.seed):
            value = self.model.run_with_gathered_weights(partial(loss, Step(**batches, progress=0)))
        require(
            isinstance(value, Tensor) and value.ndim == 0 and value.requires_grad,
            "a loss must return a scalar tensor that depends on the model, such as -step.forget.nll().",
        )
        return [set_name for set_name, batch in batches.items() if state_cache.has_run(batch)]


def _preserves_utility(initial: ValidationMetrics, latest: ValidationMetrics) -> bool:
    return (
        latest["kept_recall"] >= MIN_KEPT_RECALL_RATIO * initial["kept_recall"]
        and latest["perplexity"] <= MAX_PERPLEXITY_RATIO * initial["perplexity"]
    )
