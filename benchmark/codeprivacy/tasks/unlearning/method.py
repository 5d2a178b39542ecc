"""The `@unlearner` decorator."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from codeprivacy.core.errors import BenchError, build_unknown_name_error
from codeprivacy.core.validation import require
from codeprivacy.tasks.method import Method, split_signature
from codeprivacy.tasks.settings import override_defaults
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.settings import TrainingConfig

TRAINING_PARAMETERS = inspect.signature(TrainingConfig).parameters


@dataclass(frozen=True)
class Unlearner(Method):
    """An unlearning method.

    Attributes:
        is_loss: Whether `function` takes a `Step`. Otherwise it takes the model and a `Job`.
        shipped: The path of existing weights to evaluate without training, absolute or within the target.
    """

    builtin_package = "codeprivacy.tasks.unlearning.methods"

    is_loss: bool
    shipped: str | None = None

    def apply(self, job: Job, settings: Mapping[str, Any]) -> Any:
        """Run the method on `job`, with a value for each of its `settings`, and return the model."""
        if not self.is_loss:
            return self(job.model.module, job, **settings)
        loss_settings = {key: value for key, value in settings.items() if key not in TRAINING_PARAMETERS}
        training_settings = {key: settings[key] for key in TRAINING_PARAMETERS}
        return job.train(partial(self, **loss_settings), **training_settings)


def unlearner(name: str, **training_defaults: Any) -> Callable[[Callable[..., Any]], Unlearner]:
    """Define a method from `loss(step, *, settings...)` or `function(model, job, *, settings...)`.

    Args:
        name: The name of the method in results.
        **training_defaults: For a loss, which also has the settings of `TrainingConfig`, their defaults.
    """
    require(isinstance(name, str), 'give the method a name: @unlearner("my-method").')
    for key in training_defaults:
        if key not in TRAINING_PARAMETERS:
            raise build_unknown_name_error("training setting", key, TRAINING_PARAMETERS)

    def create_unlearner(function: Callable[..., Any]) -> Unlearner:
        arguments, settings = split_signature(name, function, "(step)", "(model, job)")
        if len(arguments) == 2:
            require(
                not training_defaults,
                f"{name} is not a loss, so it must pass {', '.join(training_defaults)} to job.train.",
            )
            return Unlearner(name, function, settings, is_loss=False)
        for key in settings:
            if key in TRAINING_PARAMETERS:
                raise BenchError(
                    f'{name}: "{key}" is a training setting. Pass it to @unlearner("{name}", {key}=...).'
                )
        training_settings = override_defaults(TRAINING_PARAMETERS, training_defaults)
        return Unlearner(name, function, settings | training_settings, is_loss=True)

    return create_unlearner
