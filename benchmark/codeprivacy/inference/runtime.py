"""How a run executes models and generated code. Importing this module does not import torch."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from codeprivacy.inference.engines.registry import validate_engine_name
from codeprivacy.models.device_selection import validate_precision
from codeprivacy.results.records import describe_environment

if TYPE_CHECKING:
    from codeprivacy.models.checkpoints import Checkpoint


@dataclass(frozen=True)
class RuntimeConfig:
    """The user's runtime options. A runner calls `resolve` once, and passes the result down.

    Attributes:
        precision: `auto`, `float32` or `bfloat16`.
        engine: `auto`, or the name of a registered engine.
        sandbox: Whether generated code runs isolated.
        device: The name of the device, once resolved.
    """

    precision: str = "auto"
    engine: str = "auto"
    sandbox: bool = True
    device: str = ""

    def validate_names(self) -> None:
        """Raise BenchError if `precision` or `engine` is unknown."""
        validate_precision(self.precision)
        validate_engine_name(self.engine)

    def resolve(self, checkpoint: "Checkpoint | None" = None, *, for_training: bool = False) -> Self:
        """Return a copy with the device named and each `auto` replaced.

        Args:
            checkpoint: The generator to run. Without it, `auto` precision is float32.
            for_training: Whether its weights will be updated, which makes `auto` precision float32.
        """
        from codeprivacy.inference.generator import resolve_engine
        from codeprivacy.models.device import get_device_name, resolve_training_precision
        from codeprivacy.models.precision import select_precision

        engine = resolve_engine(self.engine, checkpoint)
        if for_training or checkpoint is None:
            precision = resolve_training_precision(self.precision)
        else:
            precision = select_precision(self.precision, checkpoint)
        return replace(self, precision=precision, engine=engine, device=get_device_name())

    def describe_environment(self) -> dict[str, str]:
        """Return the `environment` of a result that this resolved configuration produced."""
        return describe_environment(device=self.device, precision=self.precision, engine=self.engine)
