"""Faster CPU implementations of torch operations. They change only rounding.

This module is the entry point to the oneDNN dispatch. Callers need not check whether the CPU benefits.
"""

from codeprivacy.models.cpu_kernels.onednn_dispatch import (
    autocast,
    compute_attention,
    dispatch_to_onednn,
    select_attention_dtype,
)

__all__ = ["autocast", "compute_attention", "dispatch_to_onednn", "select_attention_dtype"]
