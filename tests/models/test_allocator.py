"""The allocator's settings change only after an explicit opt-in."""

import os
import platform
import subprocess
import sys
from unittest.mock import Mock, call

import psutil
import pytest
import torch
from codeprivacy.models import allocator
from codeprivacy.models.device import get_device, release_memory, retain_freed_memory

requires_cpu = pytest.mark.skipif(get_device().type != "cpu", reason="training settings apply only on a CPU")


@pytest.fixture(autouse=True)
def isolate_opt_in(monkeypatch):
    monkeypatch.setenv(allocator.ALLOCATOR_OPT_IN_VARIABLE, "")


@pytest.fixture
def mallopt(monkeypatch):
    libc = Mock()
    monkeypatch.setattr(allocator, "_load_glibc", lambda: libc)
    return libc.mallopt


def list_expected_calls(settings):
    return [call(parameter, value) for parameter, value in settings.items()]


def get_resident_bytes():
    return psutil.Process().memory_info().rss


def run_python(source):
    process = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True)
    return process.stdout.strip()


def test_library_calls_do_not_change_the_allocator(mallopt):
    get_device.cache_clear()
    get_device()
    with retain_freed_memory() as trim_if_grown:
        trim_if_grown()
    release_memory()
    mallopt.assert_not_called()


def test_opt_in_applies_the_inference_settings(mallopt):
    allocator.enable_allocator_tuning()
    assert mallopt.call_args_list == list_expected_calls(allocator.INFERENCE_SETTINGS)


def test_inherited_opt_in_applies_when_the_device_is_selected(mallopt):
    os.environ[allocator.ALLOCATOR_OPT_IN_VARIABLE] = "1"
    get_device.cache_clear()
    get_device()
    assert mallopt.call_args_list == list_expected_calls(allocator.INFERENCE_SETTINGS)


@requires_cpu
def test_training_settings_are_reverted_on_exit(mallopt):
    allocator.enable_allocator_tuning()
    mallopt.reset_mock()
    with retain_freed_memory():
        assert mallopt.call_args_list == list_expected_calls(allocator.TRAINING_SETTINGS)
        mallopt.reset_mock()
    assert mallopt.call_args_list == list_expected_calls(allocator.INFERENCE_SETTINGS)


def test_child_processes_inherit_the_opt_in(mallopt):
    allocator.enable_allocator_tuning()
    assert run_python(f"import os; print(os.environ[{allocator.ALLOCATOR_OPT_IN_VARIABLE!r}])") == "1"


def test_opt_in_does_not_import_torch():
    source = (
        "import sys; from codeprivacy.models.allocator import enable_allocator_tuning; "
        "enable_allocator_tuning(); print('torch' in sys.modules)"
    )
    assert run_python(source) == "False"


@requires_cpu
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests glibc's heap")
@pytest.mark.parametrize(("growth_fraction", "expected_trimmed"), [(0.05, False), (0.4, True)])
def test_freed_memory_is_trimmed_only_after_large_growth(growth_fraction, expected_trimmed):
    allocator.enable_allocator_tuning()
    release_memory()
    with retain_freed_memory() as trim_if_grown:
        trim_if_grown()
        byte_count = int(growth_fraction * get_resident_bytes())
        freed_tensor = torch.ones(byte_count, dtype=torch.uint8)
        live_tensor = torch.ones(byte_count, dtype=torch.uint8)
        peak_bytes = get_resident_bytes()
        del freed_tensor
        trim_if_grown()
        is_trimmed = get_resident_bytes() < peak_bytes - byte_count / 2
        del live_tensor
    assert is_trimmed == expected_trimmed
