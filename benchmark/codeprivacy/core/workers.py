"""Setup that is shared by the processes that run this package's work: subprocesses and Ray workers."""

import os

ALLOCATOR_OPT_IN_VARIABLE = "_CODEPRIVACY_TUNE_ALLOCATOR"


def allow_allocator_tuning() -> None:
    """Let `models.allocator` tune this process's allocator. Never call this in the user's process."""
    os.environ[ALLOCATOR_OPT_IN_VARIABLE] = "1"
