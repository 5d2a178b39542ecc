"""A size-limited disk cache of unlearned models, from which interrupted training also resumes."""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from codeprivacy.core.errors import BenchError, MethodError
from codeprivacy.core.files import write_atomically, write_text
from codeprivacy.core.hashing import compute_short_hash, get_source_hash
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.core.progress import log_info
from codeprivacy.core.subprocesses import run_in_subprocess
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import get_device_name, release_memory
from codeprivacy.results.records import describe_environment, remove_date
from codeprivacy.tasks.unlearning.apply import TrainingLog, UnlearningWorker
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.tasks.unlearning.training_data import TrainingData

MAX_CACHE_BYTES = 5 * 2**30
MAX_UNFINISHED_AGE_SECONDS = 7 * 24 * 3600
TRAINING_LOG_NAME = "training.json"  # written last, so it marks an entry as finished


@dataclass(frozen=True)
class UnlearnedModel:
    """A model in the cache `directory`, and the `log` of its training."""

    directory: Path
    log: TrainingLog

    @property
    def checkpoint(self) -> Checkpoint:
        """The saved weights."""
        return Checkpoint.find(str(self.directory))

    def export(self, output_directory: Path, name: str) -> None:
        """Copy the model to the subdirectory `name` of `output_directory`, unless it is there already."""
        destination = output_directory / re.sub(r"[^\w-]+", "-", name)
        if not destination.exists():
            with write_atomically(destination) as temporary_path:
                shutil.copytree(self.directory, temporary_path)
        if Checkpoint.find(str(destination)).revision != self.checkpoint.revision:
            raise MethodError(
                f"{destination} contains another model, and is never overwritten. "
                "Choose another --set save=DIR."
            )
        log_info(f"Model: {destination}")


@contextmanager
def open_unlearned_model(
    original: Checkpoint,
    data: TrainingData,
    method: Unlearner,
    settings: dict[str, Any],
    seed: int,
    precision: str,
    process_count: int = 1,
) -> Iterator[UnlearnedModel]:
    """Yield an unlearned model, training it on a cache miss. It is locked against eviction meanwhile.

    Args:
        original: The model to start from.
        data: The forget, retain and validation sets.
        method: The method. If it has no source hash, its model is deleted afterwards.
        settings: A value for each of the method's settings.
        seed: The seed of the job.
        precision: The resolved training precision.
        process_count: The number of processes to shard the model over.
    """
    environment = remove_date(describe_environment(device=get_device_name(), precision=precision))
    method_key = (get_source_hash(), method.name, method.code or uuid4().hex, repr(settings), seed)
    key = compute_short_hash(original.revision, repr(data), method_key, environment, process_count)
    entry_directory = get_cache_directory("unlearned") / key
    model_directory = entry_directory / "model"
    checkpoint_directory = entry_directory / "checkpoints"
    log_path = entry_directory / TRAINING_LOG_NAME
    with FileLock(entry_directory.with_suffix(".lock")):
        entry_directory.mkdir(exist_ok=True)
        entry_directory.touch()  # eviction goes by modification time
        try:
            log = _read_training_log(log_path, model_directory)
            if log is None:
                prune_model_cache(entry_directory.parent)
                log_info(f"Training with {method.name}")
                shutil.rmtree(model_directory, ignore_errors=True)
                worker = UnlearningWorker(
                    original.name, data, settings, seed, precision, model_directory, checkpoint_directory
                )
                log = _run_worker(worker, method, process_count)
                revision = Checkpoint.find(str(model_directory)).revision
                write_text(log_path, json.dumps({**log, "revision": revision}))
                shutil.rmtree(checkpoint_directory, ignore_errors=True)
            yield UnlearnedModel(model_directory, log)
        finally:
            if not method.code:
                shutil.rmtree(entry_directory)


def prune_model_cache(cache_directory: Path) -> None:
    """Delete from `cache_directory` the oldest models over the size limit, and stale unfinished entries."""
    total_bytes = 0
    with suppress(FileNotFoundError):  # another run is pruning too
        entries = [path for path in cache_directory.iterdir() if path.is_dir()]
        for entry_directory in sorted(entries, key=lambda path: path.stat().st_mtime, reverse=True):
            with suppress(Timeout), FileLock(entry_directory.with_suffix(".lock"), timeout=0):
                if (entry_directory / TRAINING_LOG_NAME).exists():
                    total_bytes += sum(path.stat().st_size for path in entry_directory.rglob("*"))
                    should_evict = total_bytes > MAX_CACHE_BYTES
                else:
                    should_evict = time.time() - entry_directory.stat().st_mtime > MAX_UNFINISHED_AGE_SECONDS
                if should_evict:
                    shutil.rmtree(entry_directory)


def _run_worker(worker: UnlearningWorker, method: Unlearner, process_count: int) -> TrainingLog:
    if process_count <= 1:
        return worker.run_in_process(method)
    release_memory()
    run_rank = partial(worker.run_sharded, method.origin or method)
    return run_in_subprocess(run_rank, description="trained its model", process_count=process_count)


def _read_training_log(log_path: Path, model_directory: Path) -> TrainingLog | None:
    """Return None unless the log exists and describes the weights in `model_directory`."""
    with suppress(OSError, ValueError, KeyError, BenchError):
        stored = json.loads(log_path.read_bytes())
        if stored["revision"] == Checkpoint.find(str(model_directory)).revision:
            return TrainingLog(history=stored["history"], seconds=stored["seconds"])
    return None
