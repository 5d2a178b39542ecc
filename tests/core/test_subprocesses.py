import os
import sys
from functools import partial

import pytest
from codeprivacy.core.errors import MethodError
from codeprivacy.core.subprocesses import run_in_subprocess
from codeprivacy.core.workers import ALLOCATOR_OPT_IN_VARIABLE

# Workers can't import this module, so they run picklable standard library functions. These receive the
# temporary directory as their last argument.


def test_result_of_rank_0_is_returned():
    assert run_in_subprocess(partial(os.getenv, "RANK"), description="read its rank", process_count=2) == "0"


def test_worker_opts_in_to_allocator_tuning(monkeypatch):
    monkeypatch.delenv(ALLOCATOR_OPT_IN_VARIABLE, raising=False)
    assert (
        run_in_subprocess(partial(os.getenv, ALLOCATOR_OPT_IN_VARIABLE), description="read a variable") == "1"
    )


def test_os_error_in_worker_becomes_method_error():
    with pytest.raises(MethodError, match="File exists"):
        run_in_subprocess(os.mkdir, description="created a directory")


def test_unexpected_exit_reports_description_and_status():
    with pytest.raises(MethodError, match="the process that trained its model ended with status 1"):
        run_in_subprocess(sys.exit, description="trained its model")
