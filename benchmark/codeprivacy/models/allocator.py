"""Opt-in tuning of glibc's allocator. Without `enable_allocator_tuning`, its settings never change."""

import ctypes
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from codeprivacy.core.workers import ALLOCATOR_OPT_IN_VARIABLE, allow_allocator_tuning

# The parameters of mallopt(3).
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4

# By default glibc returns each freed activation to the kernel, and the page faults that follow cost a CPU
# a tenth of its time.
INFERENCE_SETTINGS = {M_MMAP_THRESHOLD: 32 * 2**20, M_TRIM_THRESHOLD: 256 * 2**20, M_MMAP_MAX: 65536}
# Training frees larger blocks: the logits and every gradient.
TRAINING_SETTINGS = {M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_MAX: 0}


def enable_allocator_tuning() -> None:
    """Tune the allocator of this process, and of child processes that inherit its environment.

    Call this only at the entry point of a process that this package owns.
    """
    allow_allocator_tuning()
    apply_inference_settings()


def apply_inference_settings() -> None:
    """Apply `INFERENCE_SETTINGS` if this process or its parent enabled tuning."""
    _apply_settings(INFERENCE_SETTINGS)


@contextmanager
def use_training_settings() -> Iterator[None]:
    """Apply `TRAINING_SETTINGS` until exit if this process or its parent enabled tuning."""
    _apply_settings(TRAINING_SETTINGS)
    try:
        yield
    finally:
        apply_inference_settings()


def trim_heap() -> None:
    """Return free heap pages to the kernel. This changes no allocator setting."""
    if libc := _load_glibc():
        libc.malloc_trim(0)


def _apply_settings(settings: Mapping[int, int]) -> None:
    if os.environ.get(ALLOCATOR_OPT_IN_VARIABLE) != "1":
        return
    if libc := _load_glibc():
        for parameter, value in settings.items():
            libc.mallopt(parameter, value)


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
