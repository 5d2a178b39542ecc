"""Identifies the code, packages and machine that a stored run came from, without importing torch."""

import os
import platform
import site
import sys
from pathlib import Path

from codeprivacy.core.hashing import compute_directory_hash, compute_short_hash
from codeprivacy.core.paths import PACKAGE_DIRECTORY
from codeprivacy.models.device_selection import REQUIRES_GPU_VARIABLE, VISIBLE_DEVICES_VARIABLE

DEVICE_VARIABLES = (VISIBLE_DEVICES_VARIABLE, REQUIRES_GPU_VARIABLE, "OMP_NUM_THREADS")


def compute_installation_hash() -> str:
    """Return a hash of this package's source, the other packages' versions, the machine and the device."""
    # Not `sys.path`, which some libraries extend with their vendored packages when they are imported.
    directories = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    # Listing directory names is much faster than reading each package's metadata.
    package_names = sorted(
        path.name for directory in directories for path in Path(directory).glob("*.dist-info")
    )
    return compute_short_hash(
        compute_directory_hash(PACKAGE_DIRECTORY, "*.py"),
        package_names,
        platform.node(),
        sys.version,
        list(map(os.environ.get, DEVICE_VARIABLES)),
    )
