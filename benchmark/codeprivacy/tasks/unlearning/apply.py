"""Applies a method to a model and saves the result, in this process or sharded over several."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import torch

from codeprivacy.core.cache import SqliteCache
from codeprivacy.core.hashing import compute_short_hash, get_model_source_hash
from codeprivacy.core.validation import require
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import fork_seeded_rng
from codeprivacy.models.language_model import LanguageModel, ReferenceModel
from codeprivacy.results.records import describe_environment, remove_date
from codeprivacy.tasks.method import wrap_method_errors
from codeprivacy.tasks.method_loader import MethodSpecifier, find_method
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.tasks.unlearning.training_data import TrainingData
from codeprivacy.training.trainer import ValidationMetrics


class TrainingLog(TypedDict):
    """The validation `history` of a method, and its duration in `seconds`."""

    history: list[ValidationMetrics]
    seconds: float


@dataclass(frozen=True)
class UnlearningWorker:
    """The picklable inputs of one application of a method.

    Attributes:
        original_name: The hub id or directory of the model to start from.
        data: The forget, retain and validation sets.
        settings: A value for each of the method's settings.
        seed: The seed of the job.
        precision: The resolved training precision.
        model_directory: Where the unlearned model is saved.
        checkpoint_directory: Where the training state is saved for resuming.
    """

    original_name: str
    data: TrainingData
    settings: dict[str, Any]
    seed: int
    precision: str
    model_directory: Path
    checkpoint_directory: Path

    def run_in_process(self, method: Unlearner) -> TrainingLog:
        """Apply `method` in the current process."""
        original = Checkpoint.find(self.original_name)
        job = create_job(original, self.data, self.seed, self.precision, self.checkpoint_directory)
        unlearned_model, log = self._apply_timed(method, job)
        original.save_derived_model(unlearned_model, self.model_directory)
        return log

    def run_sharded(self, method: MethodSpecifier, scratch_directory: Path) -> TrainingLog:
        """Apply `method` as one rank of a process group that shares `scratch_directory`. Rank 0 saves."""
        from codeprivacy.training.fsdp import ShardedModel, init_process_group

        rank = int(os.environ["RANK"])
        original = Checkpoint.find(self.original_name)
        init_process_group(scratch_directory / "rendezvous", rank, int(os.environ["WORLD_SIZE"]))
        model = ShardedModel.open(original, self.precision)
        # With a cache, the ranks could disagree on which rows to run.
        reference = ReferenceModel(model, original, None)
        data = self.data
        job = Job(
            model, reference, data.forget, data.retain, self.seed, data.validation, self.checkpoint_directory
        )
        _, log = self._apply_timed(find_method(method, Unlearner), job)
        state_dict = model.gather_state_dict()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        if rank == 0:
            unlearned_model = original.load(torch.float32)
            unlearned_model.load_state_dict(state_dict)
            original.save_derived_model(unlearned_model, self.model_directory)
        return log

    def _apply_timed(self, method: Unlearner, job: Job) -> tuple[Any, TrainingLog]:
        start_time = time.perf_counter()
        unlearned_model = apply_method(method, job, self.settings)
        return unlearned_model, TrainingLog(history=job.history, seconds=time.perf_counter() - start_time)


def create_job(
    checkpoint: Checkpoint, data: TrainingData, seed: int, precision: str, checkpoint_directory: Path | None
) -> Job:
    """Load a model into a job whose reference activations are cached on disk.

    Args:
        checkpoint: The model to start from.
        data: The forget, retain and validation sets.
        seed: The seed of the job.
        precision: The resolved training precision.
        checkpoint_directory: Where the training state is saved, or None if it need not be resumable.
    """
    model = LanguageModel.open(checkpoint, precision)
    environment = remove_date(describe_environment(precision=precision))
    cache_name = compute_short_hash(checkpoint.revision, get_model_source_hash(), environment)
    reference = ReferenceModel(model, checkpoint, SqliteCache.open("references", cache_name))
    return Job(model, reference, data.forget, data.retain, seed, data.validation, checkpoint_directory)


def apply_method(method: Unlearner, job: Job, settings: dict[str, Any]) -> Any:
    """Run `method` on `job` with `settings`, and return the unlearned model with any adapter merged."""
    model_class = type(job.model.module)
    with wrap_method_errors(), fork_seeded_rng(job.seed):
        model = method.apply(job, settings)
        if hasattr(model, "merge_and_unload"):
            model = model.merge_and_unload()
        require(isinstance(model, model_class), f"it must return the model, not {type(model).__name__}.")
    return model
