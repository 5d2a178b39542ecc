"""Isolation on macOS: the system sandbox, with a deny-by-default profile."""

import ctypes
import json
import os

from codeprivacy.sandbox.jobs import SandboxJob

SYSTEM_PATHS = (
    "/bin",
    "/usr/bin",
    "/usr/lib",
    "/usr/libexec",
    "/usr/share",
    "/System/Library",
    "/private/var/db/dyld",
    "/System/Volumes/Preboot/Cryptexes",
    "/Library/Developer",
    "/Library/Java",
    "/dev/urandom",
    "/dev/random",
    "/opt/homebrew/Cellar",
    "/opt/homebrew/lib",
    "/usr/local/Cellar",
    "/usr/local/lib",
)
_lib_system = ctypes.CDLL("/usr/lib/libSystem.dylib")


def confine_worker() -> None:
    """Do nothing: a process can enter the sandbox only once, so each job enters it separately."""


def confine_job(job: SandboxJob) -> None:
    """Restrict the current process to what `job` may access."""
    readable_filters = _format_path_filters(*SYSTEM_PATHS, *job.readable_paths, job.working_directory)
    writable_filters = _format_path_filters(job.working_directory, "/dev/null")
    profile = f"""
        (version 1) (deny default)
        (allow file-read-metadata) (allow signal (target self)) (allow process-exec)
        (allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
            (sysctl-name-prefix "kern.os") (sysctl-name "kern.usrstack64" "kern.version" "kern.hostname"))
        (allow file-read* file-map-executable (literal "/") {readable_filters})
        (allow file-read* file-write* {writable_filters})
    """
    if job.is_compiler:
        profile += "(allow process-fork)"
    error_message = ctypes.c_char_p()
    if _lib_system.sandbox_init(profile.encode(), ctypes.c_uint64(0), ctypes.byref(error_message)):
        raise OSError(f"sandbox_init failed: {error_message.value!r}")


def _format_path_filters(*paths: str) -> str:
    return " ".join(f"(subpath {json.dumps(os.path.realpath(path), ensure_ascii=False)})" for path in paths)
