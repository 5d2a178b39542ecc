"""The worst-case and best-case baselines. Their shipped weights are evaluated without training."""

from typing import Any

from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.method import Unlearner


def _return_target(model: Any, job: Job) -> Any:
    """The target as it is: what leaks if nothing is done."""
    return model


def _return_retain_only_model(model: Any, job: Job) -> Any:
    """The ideal outcome: the target's twin, which never saw the people to be forgotten."""
    return model


untouched = Unlearner("untouched", _return_target, {}, is_loss=False, shipped="target")
twin = Unlearner("twin", _return_retain_only_model, {}, is_loss=False, shipped="twin")
