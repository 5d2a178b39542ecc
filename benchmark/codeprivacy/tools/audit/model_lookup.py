"""Resolves the name of an audit's model to its files, without importing torch."""

from dataclasses import dataclass
from pathlib import Path

from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.core.validation import require
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.tasks.targets import Target

MODEL_HINT = "Give the hub id or directory of a generator or an encoder. For a server, give --url as well."
CONTROL_ROLES = ("calibration", "control", "twin")  # a prepared target has one of these


@dataclass(frozen=True)
class NamedCheckpoint:
    """A `checkpoint`, and its `name` in the report."""

    name: str
    checkpoint: Checkpoint


def find_checkpoints(name: str) -> tuple[Checkpoint, NamedCheckpoint | None]:
    """Return the model with the hub id, directory or prepared target `name`, and its own control if any."""
    require(not name.startswith(("http:", "https:")), "--model is a model's name. Its address goes in --url.")
    if directory := _find_prepared_target(name):
        Target.open(directory, None, needs="target")
        role = next(role for role in CONTROL_ROLES if (directory / role).is_dir())
        control = NamedCheckpoint(f"the {role} of {name}", Checkpoint.find(str(directory / role)))
        return Checkpoint.find(str(directory / "target")), control
    checkpoint = Checkpoint.find(name, hint=MODEL_HINT)
    if not checkpoint.adapter:
        return checkpoint, None
    return checkpoint, NamedCheckpoint(f"the base of {name}", Checkpoint.find(str(checkpoint.directory)))


def _find_prepared_target(name: str) -> Path | None:
    """Return the directory of the prepared target that has the path or shipped name `name`, if any."""
    shipped_directories = {card.parent.name: card.parent for card in TASKS_DIRECTORY.glob("*/card.json")}
    directory = Path(name) if Path(name).is_dir() else shipped_directories.get(name)
    return directory if directory and (directory / "card.json").is_file() else None
