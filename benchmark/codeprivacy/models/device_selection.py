"""The user's choice of device and precision. Importing this module does not import torch.

The device is kept in the environment, which vLLM and worker processes inherit.
"""

import os
import re

from codeprivacy.core.errors import BenchError, build_unknown_name_error
from codeprivacy.core.validation import require

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
REQUIRES_GPU_VARIABLE = "CODEPRIVACY_REQUIRE_GPU"
MEMORY_FRACTION_VARIABLE = "CODEPRIVACY_GPU_MEMORY"
PRECISION_NAMES = ("auto", "float32", "bfloat16")


def validate_precision(precision: str) -> None:
    """Raise BenchError unless `precision` is one of `PRECISION_NAMES`."""
    if precision not in PRECISION_NAMES:
        raise build_unknown_name_error("precision", precision, PRECISION_NAMES)


def select_device(name: str) -> None:
    """Apply `name`, which is `auto`, `cpu`, `cuda` or `cuda:N`. Call this before torch uses CUDA."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name.lower())
    if match is None:
        raise BenchError(f'--device must be auto, cpu, cuda or cuda:N, not "{name}".')
    if match[0] == "cpu":
        os.environ[VISIBLE_DEVICES_VARIABLE] = ""
    elif match[0] != "auto":
        os.environ[REQUIRES_GPU_VARIABLE] = "1"
    if match[1]:
        os.environ[VISIBLE_DEVICES_VARIABLE] = _get_visible_device_id(int(match[1]))


def is_gpu_required() -> bool:
    """Return whether a missing GPU is an error, and not a reason to use the CPU."""
    return bool(os.environ.get(REQUIRES_GPU_VARIABLE))


def limit_gpu_memory(fraction: float | None) -> None:
    """Limit each process to `fraction` of a GPU's memory. None keeps the current limit."""
    if fraction is not None:
        os.environ[MEMORY_FRACTION_VARIABLE] = str(fraction)
    get_gpu_memory_fraction()


def get_gpu_memory_fraction() -> float | None:
    """Return the fraction of a GPU's memory that a process may use, or None if there is no limit."""
    text = os.environ.get(MEMORY_FRACTION_VARIABLE)
    if not text:
        return None
    require(
        bool(re.fullmatch(r"0?\.\d*[1-9]\d*|1(\.0*)?", text)),
        f"--gpu-memory, or {MEMORY_FRACTION_VARIABLE}, must be above 0 and at most 1, not {text}.",
    )
    return float(text)


def _get_visible_device_id(index: int) -> str:
    """Return the id of the GPU at `index`, among those that a scheduler may already have restricted."""
    if VISIBLE_DEVICES_VARIABLE not in os.environ:
        return str(index)
    device_ids = re.findall(r"[^\s,]+", os.environ[VISIBLE_DEVICES_VARIABLE])
    require(
        index < len(device_ids),
        f"--device is cuda:{index}, but {VISIBLE_DEVICES_VARIABLE} lists {len(device_ids)} GPUs.",
    )
    return device_ids[index]
