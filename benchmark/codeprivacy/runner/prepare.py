"""`bench prepare`: trains the target of a controlled task."""

from pathlib import Path

from codeprivacy.core.errors import BenchError
from codeprivacy.core.paths import ensure_writable_directory
from codeprivacy.core.validation import require
from codeprivacy.runner.registry import load_task
from codeprivacy.runner.run import SEED_LIMIT
from codeprivacy.tasks.targets import Target


def prepare(
    task: str | Path, *, model: str | None = None, seed: int = 0, out: str | Path | None = None
) -> Target:
    """Train a controlled target and its companion models. Repeating the call resumes interrupted training.

    Args:
        task: The name or directory of the task whose recipe is used.
        model: A base model to start from, in place of the recipe's.
        seed: The training seed. A seed other than 0 also samples other members or people.
        out: The output directory, which must be absent or empty. By default `targets/NAME-seed-SEED`.
    """
    loaded_task = load_task(task)
    if loaded_task.target_directory is None:
        raise BenchError(f"{loaded_task.name} has no target to prepare. Run it with --model ID.")
    require(0 <= seed < SEED_LIMIT, f"seed must be from 0 to 2**31 - 1, not {seed}.")
    model_name = Path(model or loaded_task.target_directory).name
    output_directory = Path(out or Path("targets") / f"{model_name}-seed-{seed}")
    is_empty = output_directory.is_dir() and not any(output_directory.iterdir())
    require(
        is_empty or not output_directory.exists(),
        f"{output_directory} exists, and is never overwritten. Remove it or choose another --out.",
    )
    ensure_writable_directory(output_directory.parent)
    base_model = str(model) if model else None
    return loaded_task.prepare_target(base_model, seed, output_directory.resolve())
