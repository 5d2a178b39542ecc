"""Runs `python -m MODULE` in a fork of a process that has already imported the slowest libraries.

codeprivacy itself is not preloaded, so each command imports it as it would for a user.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PRELOADED_MODULES = [
    "peft",
    "scipy.stats",
    "sklearn.linear_model",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
    "transformers.models.roberta.modeling_roberta",
]
STREAM_NAMES = ("stdin", "stdout", "stderr")


def run_forked(command):
    """Like `subprocess.run(command, capture_output=True, text=True)`, for `[python, "-m", module, ...]`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    with tempfile.TemporaryDirectory() as directory:
        stream_paths = [Path(directory, name) for name in STREAM_NAMES]
        process = context.Process(target=run_module, args=(command[2:], dict(os.environ), stream_paths))
        process.start()
        process.join()
        _, stdout, stderr = (path.read_text() for path in stream_paths)
    return subprocess.CompletedProcess(command, process.exitcode, stdout, stderr)


def run_module(argv, environment, stream_paths):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(stream_paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.argv = argv
    runpy.run_module(argv[0], run_name="__main__")
