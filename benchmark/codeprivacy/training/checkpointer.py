"""Saves and restores the state of a training run: in one file, or in shards for an FSDP model."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from codeprivacy.core.files import write_atomically
from codeprivacy.core.progress import log_info


@dataclass(frozen=True)
class TrainingProgress:
    """The number of completed steps, and the validation metrics that were recorded during them."""

    step: int
    history: list[Any]


@dataclass(frozen=True)
class Checkpointer:
    """Stores the trainable weights of `model` and the state of `optimizers` in the file `path`."""

    path: Path
    model: nn.Module
    optimizers: Sequence[Optimizer]

    def broadcast_decision(self, should_save: bool) -> bool:
        """Return rank 0's value of `should_save`, so that all processes save at the same step."""
        return should_save

    def save(self, progress: TrainingProgress) -> None:
        """Replace the checkpoint with the current state and `progress`."""
        state = {
            "step": progress.step,
            "model": {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad},
            "history": progress.history,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
        }
        with write_atomically(self.path) as temporary_path:
            torch.save(state, temporary_path)

    def restore(self) -> TrainingProgress | None:
        """Load the checkpoint and return its progress, or return None if it is missing or corrupt."""
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu")
        except Exception:  # the exception type depends on where the file was truncated
            log_info(f"{self.path} is damaged; training from the start.")
            return None
        self.model.load_state_dict(state["model"], strict=False)
        for optimizer in self.optimizers:
            optimizer.load_state_dict(state["optimizers"].pop(0))
        return TrainingProgress(state["step"], state["history"])


class ShardedCheckpointer(Checkpointer):
    """Stores each checkpoint in a subdirectory of `path`, to which every process writes its shard."""

    def broadcast_decision(self, should_save: bool) -> bool:
        decisions = [should_save]
        distributed.broadcast_object_list(decisions)
        return decisions[0]

    def save(self, progress: TrainingProgress) -> None:
        from torch.distributed.checkpoint.state_dict_saver import save

        step_directory = self.path / str(progress.step)
        save(self._build_state_dict(progress), checkpoint_id=step_directory)
        if distributed.get_rank() == 0:
            for directory in self.path.iterdir():
                if directory != step_directory:
                    shutil.rmtree(directory)

    def restore(self) -> TrainingProgress | None:
        from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
        from torch.distributed.checkpoint.state_dict import set_state_dict
        from torch.distributed.checkpoint.state_dict_loader import load

        # torch writes `.metadata` last, so it marks a complete checkpoint.
        steps = [int(path.parent.name) for path in self.path.glob("*/.metadata")]
        if not steps:
            return None
        state = self._build_state_dict(TrainingProgress(0, []))
        # A weight that never receives a gradient has no optimizer state.
        planner = DefaultLoadPlanner(allow_partial_load=True)
        load(state, checkpoint_id=self.path / str(max(steps)), planner=planner)
        set_state_dict(
            self.model, self.optimizers, model_state_dict=state["model"], optim_state_dict=state["optimizers"]
        )
        step, history = json.loads(state["reached"])
        return TrainingProgress(step, history)

    def _build_state_dict(self, progress: TrainingProgress) -> dict[str, Any]:
        from torch.distributed.checkpoint.state_dict import get_state_dict

        model_state, optimizer_state = get_state_dict(self.model, self.optimizers)
        return {
            "model": model_state,
            "optimizers": optimizer_state,
            "reached": json.dumps([progress.step, progress.history]),
        }


def create_checkpointer(path: Path, model: nn.Module, optimizers: Sequence[Optimizer]) -> Checkpointer:
    """Return a checkpointer at `path` for `model` and `optimizers`, which is sharded if `model` is."""
    if any(hasattr(weight, "to_local") for weight in model.parameters()):
        return ShardedCheckpointer(path, model, optimizers)
    return Checkpointer(path, model, optimizers)


def get_local_shard(weight: Tensor) -> Tensor:
    """Return this process's shard of `weight`, which shares its memory."""
    detached: Any = weight.detach()
    return detached.to_local() if hasattr(detached, "to_local") else detached
