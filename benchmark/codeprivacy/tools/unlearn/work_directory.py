"""The private directory from which an interrupted `bench unlearn` resumes."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from codeprivacy.core.errors import BenchError
from codeprivacy.core.files import write_text
from codeprivacy.core.hashing import compute_sha256, get_source_hash
from codeprivacy.core.paths import ensure_writable_directory
from codeprivacy.core.progress import log_info
from codeprivacy.tools.unlearn.sizing import MemoryPlan


@contextmanager
def open_work_directory(output_directory: Path, revision: str, *inputs: object) -> Iterator[Path]:
    """Yield a private directory beside `output_directory`, which is deleted if the block finishes.

    The same model `revision` and `inputs` give the same directory. Trials of other inputs are kept.
    """
    root = ensure_writable_directory(output_directory.parent) / f".{output_directory.name}.unlearning"
    root.mkdir(mode=0o700, exist_ok=True)
    # A slow hash, so that the name is no quick way to test guesses at a secret.
    key = hashlib.scrypt(
        compute_sha256(get_source_hash(), inputs).encode(), salt=revision.encode(), n=2**14, r=8, p=1
    )
    work_directory = root / key[:8].hex()
    try:
        lock = FileLock(root / "lock").acquire(timeout=0)
    except Timeout:
        raise BenchError(
            f"another run is writing {output_directory}. Wait for it, or choose another --out."
        ) from None
    with lock:
        work_directory.mkdir(exist_ok=True)
        try:
            yield work_directory
        except BaseException:
            if any(work_directory.iterdir()):
                log_info(
                    f"The same command resumes from {root}. Otherwise delete it: its models hold the secrets."
                )
            else:
                _remove_work_directory(work_directory)
            raise
        _remove_work_directory(work_directory)


def load_or_create_plan(work_directory: Path, create_plan: Callable[[], MemoryPlan]) -> MemoryPlan:
    """Return the plan that training in `work_directory` began with, or else save `create_plan()`."""
    path = work_directory / "memory-plan.json"
    try:
        saved_plan = MemoryPlan(**json.loads(path.read_bytes())) if path.is_file() else None
    except ValueError:
        # Without their plan, the earlier trials can't be continued or compared with new ones.
        log_info(f"{path} is damaged; starting again.")
        shutil.rmtree(work_directory)
        saved_plan = None
    if saved_plan and _has_trials(work_directory):
        return saved_plan
    plan = create_plan()
    if saved_plan and saved_plan.relearning_rank != plan.relearning_rank:
        # The original model must be probed in the same way as the trials.
        shutil.rmtree(work_directory)
    write_text(path, json.dumps(asdict(plan)))
    return plan


def _has_trials(work_directory: Path) -> bool:
    # The trailing slash matches only directories: a trial's lock file exists before the trial does.
    return any(work_directory.glob("model-*/")) or any(work_directory.glob("training-*/"))


def _remove_work_directory(work_directory: Path) -> None:
    """Delete `work_directory`, and its parent unless that has another run's trials."""
    root = work_directory.parent
    shutil.rmtree(work_directory)
    if any(_has_trials(path) for path in root.iterdir() if path.is_dir()):
        log_info(
            f"{root} has trials of a run with other inputs. Resume or delete it: they may hold the secrets."
        )
    else:
        shutil.rmtree(root)
