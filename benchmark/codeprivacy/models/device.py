"""Selects the compute device and the precision, manages device memory, and seeds torch."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import psutil
import torch

from codeprivacy.core.validation import require
from codeprivacy.models.allocator import apply_inference_settings, trim_heap, use_training_settings
from codeprivacy.models.device_selection import get_gpu_memory_fraction, is_gpu_required, validate_precision

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
MAX_MEMORY_GROWTH_FACTOR = 1.2  # relative to the resident memory after one step
GPU_CACHE_MEMORY_FRACTION = 0.7
MAX_CPU_CACHE_BYTES = 3 * 2**30


@cache
def get_device() -> torch.device:
    """Return the compute device: a GPU if there is one."""
    # A child process inherits the opt-in to allocator tuning, but not the settings.
    apply_inference_settings()
    if not torch.cuda.is_available():
        require(not is_gpu_required(), f"--device is cuda, but torch {torch.__version__} finds no GPU.")
        return torch.device("cpu")
    if fraction := get_gpu_memory_fraction():
        for index in range(torch.cuda.device_count()):
            torch.cuda.set_per_process_memory_fraction(fraction, index)
    return torch.device("cuda")


def get_free_gpu_bytes() -> int:
    """Return the GPU memory that this process can still reserve."""
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    if fraction := get_gpu_memory_fraction():
        return min(free_bytes, int(fraction * total_bytes) - torch.cuda.memory_reserved())
    return free_bytes


@contextmanager
def retain_freed_memory() -> Iterator[Callable[[], None]]:
    """Keep freed memory for the next training step, if allocator tuning is enabled.

    oneDNN caches a small object for each tensor shape. These fragment the heap, which would grow with
    every step if it were never trimmed.

    Yields:
        A function to call after each step. It trims the heap once that has grown too far.
    """
    process = psutil.Process()
    baseline_bytes = 0

    def trim_if_grown() -> None:
        nonlocal baseline_bytes
        resident_bytes = process.memory_info().rss
        baseline_bytes = baseline_bytes or resident_bytes
        if resident_bytes > MAX_MEMORY_GROWTH_FACTOR * baseline_bytes:
            trim_heap()
            baseline_bytes = 0

    with use_training_settings() if get_device().type == "cpu" else nullcontext():
        yield trim_if_grown


def resolve_precision(precision: str) -> str:
    """Validate `precision`, and resolve `auto` to the fastest that the hardware computes in natively.

    This ignores accuracy. To choose the precision that a model runs in, use `models.precision`.
    """
    validate_precision(precision)
    if precision != "auto":
        return precision
    if get_device().type == "cuda":
        has_native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        has_native_bfloat16 = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if has_native_bfloat16 else "float32"


def resolve_training_precision(precision: str) -> str:
    """Validate `precision`, and resolve `auto` to float32.

    This is for unlearning, whose updates bfloat16 rounds to zero, and for models that were not probed.
    """
    return resolve_precision("float32" if precision == "auto" else precision)


def cast_model(model: Any, precision: str) -> Any:
    """Cast `model` to `precision` in place, and return it."""
    # Rotary frequencies keep their dtype, because positions multiply their rounding error.
    frequency_buffers = {name: buffer for name, buffer in model.named_buffers() if "inv_freq" in name}
    model.to(DTYPES[precision])
    for name, buffer in frequency_buffers.items():
        module_name, _, attribute_name = name.rpartition(".")
        setattr(model.get_submodule(module_name), attribute_name, buffer)
    return model


def are_outputs_close(actual: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> bool:
    """Return whether `actual` equals `expected` up to the rounding error of a model in `dtype`."""
    relative_tolerance = 1e-3 if dtype == torch.float32 else 0.1
    return bool((actual - expected).norm() <= relative_tolerance * expected.norm())


def release_memory() -> None:
    """Release the memory of unreferenced models, so that another process can use it."""
    gc.collect()
    torch.cuda.empty_cache()
    trim_heap()


def get_cache_budget_bytes() -> int:
    """Return the size limit of a KV cache: most of a GPU's free memory, or a small part of main memory."""
    if get_device().type == "cuda":
        torch.cuda.empty_cache()  # memory that torch reserves for reuse is not reported as free
        return int(GPU_CACHE_MEMORY_FRACTION * get_free_gpu_bytes())
    return min(MAX_CPU_CACHE_BYTES, psutil.virtual_memory().available // 3)


def get_total_memory() -> int:
    """Return the bytes of the compute device's memory that this process may use, whether free or not."""
    if get_device().type == "cuda":
        return int((get_gpu_memory_fraction() or 1) * torch.cuda.mem_get_info()[1])
    return psutil.virtual_memory().total


def get_device_name() -> str:
    """Return the GPU's name, or the CPU's name and thread count."""
    if get_device().type == "cuda":
        return torch.cuda.get_device_name()
    cpu_name = torch.cpu.get_capabilities().get("cpu_name", "CPU").strip()
    return f"{cpu_name}, {torch.get_num_threads()} threads"


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seed torch with `seed`, and restore the caller's random state on exit."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(devices=devices):
        torch.manual_seed(seed)
        yield
