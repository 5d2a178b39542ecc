"""The settings that fit in a given amount of memory, and the errors when none does."""

import pytest
import torch
from codeprivacy import BenchError
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.training import memory_estimate
from codeprivacy.training.memory_estimate import MemoryEstimate, require_encoder_fits

GIGABYTE = 2**30
ESTIMATE = MemoryEstimate(
    weight_bytes=10 * GIGABYTE,
    activation_bytes=4 * GIGABYTE,
    curvature_bytes=20 * GIGABYTE,
    unsharded_bytes=2 * GIGABYTE,
)


@pytest.fixture(scope="module")
def roberta():
    return EncoderCheckpoint.find("FacebookAI/roberta-base", 512)


def set_free_gigabytes(monkeypatch, gigabytes):
    monkeypatch.setattr(memory_estimate, "get_free_bytes", lambda: gigabytes * GIGABYTE)


@pytest.mark.parametrize(("free_gigabytes", "expected"), [(64, 0), (63, 16)])
def test_lora_is_selected_only_if_full_training_does_not_fit(free_gigabytes, expected):
    assert ESTIMATE.select_lora_rank(free_gigabytes * GIGABYTE) == expected


@pytest.mark.parametrize(("free_gigabytes", "expected"), [(16, 0.1), (25, 0.5), (34, 1.0)])
def test_block_fraction_is_rounded_down_to_tenths(free_gigabytes, expected):
    assert ESTIMATE.select_block_fraction(free_gigabytes * GIGABYTE) == expected


def test_block_fraction_below_one_tenth_is_rejected():
    with pytest.raises(BenchError, match="needs about 16 GB, and 15 GB is free"):
        ESTIMATE.select_block_fraction(15 * GIGABYTE)


@pytest.mark.parametrize(
    ("device_type", "settings", "expected"),
    [
        ("cuda", {"lora_rank": 0}, "with 2 GPUs of this size; or --set lora_rank=16"),
        ("cpu", {"lora_rank": 0}, "with --set lora_rank=16, with ten times the rate; or a device with 64 GB"),
        ("cpu", {"blocks": 1.0}, "with a lower --set blocks; or a device with 34 GB"),
        ("cpu", {}, "with a device with 64 GB"),
    ],
)
def test_error_lists_the_alternatives_that_fit(monkeypatch, device_type, settings, expected):
    set_free_gigabytes(monkeypatch, 30)
    monkeypatch.setattr(memory_estimate, "get_device", lambda: torch.device(device_type))
    with pytest.raises(BenchError, match=expected):
        ESTIMATE.require_fits("training", settings, 1)


def test_encoder_error_suggests_a_shorter_max_tokens(monkeypatch, roberta):
    set_free_gigabytes(monkeypatch, 8)
    with pytest.raises(BenchError, match="max_tokens=160"):
        require_encoder_fits(roberta, roberta, 32)


def test_encoder_fits_with_the_suggested_max_tokens(monkeypatch, roberta):
    set_free_gigabytes(monkeypatch, 8)
    require_encoder_fits(EncoderCheckpoint(roberta.checkpoint, 160), roberta, 32)
