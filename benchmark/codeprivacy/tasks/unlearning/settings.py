"""The `--set` keys that all losses share, and those of a whole run. This module does not import torch."""

from dataclasses import dataclass
from typing import Literal

from codeprivacy.core.validation import Positive
from codeprivacy.models.tokenization import PASS_TOKENS


@dataclass(frozen=True)
class TrainingConfig:
    """The training settings of a loss. The defaults are the paper's.

    Attributes:
        rate: The peak learning rate of AdamW.
        epochs: The number of passes over the forget set.
        batch_size: The number of forget examples, and of retain examples, in a step.
        lora_rank: The rank of an adapter, or 0 to train all parameters.
        early_stop: Whether to stop, and restore the last accepted weights, when validation utility drops.
        keep_best: Whether to train through such drops instead, and return the validated weights that have the
            most `guess_bits` without one. Training stops after an epoch, and 50 steps, with no gain.
        check_every: The number of steps between validations.
        pass_tokens: The maximum number of tokens in one forward pass.
        reference: Whether the reference model is the original, or a copy fine-tuned on the retain set.
    """

    rate: Positive[float] = 1e-5
    epochs: Positive[float] = 1.0
    batch_size: Positive[int] = 8
    lora_rank: int = 0
    early_stop: bool = True
    keep_best: bool = False
    check_every: Positive[int] = 5
    pass_tokens: Positive[int] = PASS_TOKENS
    reference: Literal["original", "retain-tuned"] = "original"


@dataclass(frozen=True)
class UnlearningRunSettings:
    """The run-level settings of the controlled track.

    Attributes:
        mbxp: Whether to measure Pass@1 on MBXP too.
        probes: The comma-separated probes to run besides `question`, or `all`. Only `all` is ranked.
        save: A directory to export each unlearned model to, if any.
    """

    mbxp: bool = False
    probes: str = "all"
    save: str = ""


@dataclass(frozen=True)
class UnlearningPaperSettings:
    """The run-level settings of the paper track.

    Attributes:
        trained_in: Whether to fine-tune the model on the personas before unlearning.
        showings: The exposures of each persona in that fine-tuning.
        memorising_rate: Its learning rate.
        processes: The number of training processes, or 0 for one per GPU.
        tensor_parallel: The number of GPUs that the inference engine uses.
        save: A directory to export each unlearned model to, if any.
    """

    trained_in: bool = False
    showings: Positive[int] = 20
    memorising_rate: Positive[float] = 5e-5
    processes: int = 0
    tensor_parallel: Positive[int] = 1
    save: str = ""
