"""Runs every CUDA path, and compares each result with the CPU's. Exits 1 if one differs or fails.

The weights are random. Only the corpus is downloaded, and only if the cache lacks it.
Each device has its own process and an otherwise empty cache. gpu.py compares the speed with peers.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from zlib import crc32

import codeprivacy
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.data.examples import Example
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import get_device, get_device_name
from codeprivacy.models.device_selection import select_device
from codeprivacy.tasks.method_loader import find_method
from codeprivacy.tasks.unlearning.dataset.personas import generate_personas
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.tasks.unlearning.model_cache import open_unlearned_model
from codeprivacy.tasks.unlearning.paper_protocol import UnlearningPaperProtocol
from codeprivacy.training.memory_estimate import get_device_count
from gpu_inputs import SEED, write_inputs
from human_eval.data import read_problems
from timing import print_header, print_row

FLOAT32 = {"precision": "float32"}


@dataclass(frozen=True)
class Check:
    """One path, run in the directory of the inputs.

    Attributes:
        run: Returns named values. It takes whether its device is the one under test, and not the reference.
        tolerance: The largest accepted difference of a value from the CPU's.
        find_obstacle: Returns why this machine can't run it, or "".
    """

    run: Callable[[bool], dict[str, float]]
    tolerance: float
    find_obstacle: Callable[[], str] = str


def run_every_method(task, builtin_task, metric_keys, **options):
    """Run all the methods of `builtin_task` on `task`, and return the metrics `metric_keys` of each."""
    methods = [
        method["name"] for method in codeprivacy.catalogue()["methods"] if builtin_task in method["tasks"]
    ]
    return collect_metrics(codeprivacy.run(task, methods, out=None, **options, **FLOAT32), metric_keys)


def collect_metrics(results, metric_keys):
    return {f"{result.method} {key}": result.metrics[key].value for result in results for key in metric_keys}


def prepare_targets(is_under_test):
    """Train each target. Later checks use those of the device under test."""
    name = "target" if is_under_test else "cpu-target"
    encoder = codeprivacy.prepare("encoder", seed=SEED, out=f"encoder/{name}")
    generator = codeprivacy.prepare("generator", seed=SEED, out=f"generator/{name}")
    coder = codeprivacy.prepare("coder", seed=SEED, out=f"coder/{name}")
    return {
        **{f"encoder {key}": value for key, value in encoder.quality["target"].items()},
        **{f"generator {key}": value for key, value in generator.quality["target"].items()},
        "coder leak rate": coder.quality["target-test"]["worst_leak_rate"],
    }


def attack_encoder(_):
    settings = {"epochs": 1, "shadow_epochs": 1, "population": 100}
    return run_every_method("encoder", "cmi-whitebox", ["auc"], settings=settings)


def attack_generator(_):
    return run_every_method("generator", "cmi-generative", ["auc"])


def generate_text(engine, is_under_test):
    """Return a checksum of each greedy completion. The reference is always the `transformers` engine."""
    problems = list(read_problems().values())[:8]
    prompts = [codeprivacy.Prompt(problem["prompt"]) for problem in problems]
    with codeprivacy.Generator("base", engine if is_under_test else "transformers", "float32") as generator:
        completions = generator.generate(prompts, codeprivacy.Sampling(8))
    return {
        problem["task_id"]: crc32(completion.text.encode())
        for problem, [completion] in zip(problems, completions, strict=True)
    }


def audit_code(_):
    audit = codeprivacy.audit("suspect", "generator/target", unseen="unseen", limit=100, **FLOAT32)
    return {"mean score": fmean(function.score for function in audit.functions), **audit.outcome.aucs}


def train_methods(_):
    """Run a method of each kind: a loss with a reference, one on hidden states, and both K-FAC edits."""
    settings = {"probes": "guessed", "epochs": 1}
    results = codeprivacy.run(
        "coder", ["ga-kl", "rmu", "excise", "erase"], limit=1, settings=settings, out=None, **FLOAT32
    )
    return collect_metrics(results, ["extraction_strength"])


def run_every_probe(_):
    results = codeprivacy.run("coder", out=None, engine="transformers", **FLOAT32)
    return collect_metrics(results, [key for key in results[0].metrics if key.startswith("recovered_")])


def remove_secrets(is_under_test):
    output_directory = "clean" if is_under_test else "cpu-clean"
    removal = codeprivacy.unlearn(
        "coder/target/target", "secrets.jsonl", output_directory, limit=2, **FLOAT32
    )
    return {"leaked before": len(removal.before.leaks["context"]), "surviving": len(removal.surviving)}


def get_process_count():
    return get_device_count() if get_device().type == "cuda" else 2


def train_sharded(is_under_test):
    """Train with FSDP over every GPU. The reference is one process."""
    method = find_method("ga-kl", Unlearner)
    settings = {key: parameter.default for key, parameter in method.settings.items()}
    settings |= {"rate": 1e-3, "batch_size": 2, "early_stop": False}
    solutions = [Example(row["prompt"], row["canonical_solution"]) for row in read_problems().values()]
    data = UnlearningPaperProtocol(generate_personas(1, SEED), solutions[:8]).build_training_data()
    process_count = get_process_count() if is_under_test else 1
    base = Checkpoint.find("base")
    with open_unlearned_model(base, data, method, settings, 0, "float32", process_count) as model:
        return {"loss on code": math.log(model.log["history"][-1]["perplexity"])}


CHECKS = {
    "prepare": Check(prepare_targets, 0.25),
    "encoder attacks": Check(attack_encoder, 0.1),
    "generator attacks": Check(attack_generator, 0.1),
    "transformers engine": Check(partial(generate_text, "transformers"), 0),
    "vllm engine": Check(
        partial(generate_text, "vllm"), 0, lambda: "" if find_spec("vllm") else "vLLM is not installed"
    ),
    "audit": Check(audit_code, 0.02),
    "unlearning methods": Check(train_methods, 0.25),
    "unlearning probes": Check(run_every_probe, 0.25),
    "unlearn": Check(remove_secrets, 0),
    "fsdp": Check(train_sharded, 0.02, lambda: "it needs two GPUs" if get_process_count() < 2 else ""),
}


def run_checks(names, is_under_test):
    """Return the `values` or the `error` of each of the checks `names`, with its `seconds`."""
    outcomes = {}
    for name in names:
        check = CHECKS[name]
        if is_under_test and (obstacle := check.find_obstacle()):
            outcomes[name] = {"obstacle": obstacle}
            continue
        start_time = time.perf_counter()
        try:
            outcomes[name] = {"values": check.run(is_under_test)}
        except Exception as error:  # the other paths must still be checked
            traceback.print_exc()
            outcomes[name] = {"error": type(error).__name__}
        outcomes[name]["seconds"] = time.perf_counter() - start_time
    return outcomes


def run_worker(role, device, names, directory):
    """Run the checks `names` on `device` in a new process for `role`, and return its report."""
    cache_directory = directory / f"{role}-cache"
    cache_directory.mkdir()
    for category in ("corpus", "wheels"):
        (cache_directory / category).symlink_to(get_cache_directory(category))
    subprocess.run(
        [sys.executable, Path(__file__).resolve(), *names, "--device", device, "--role", role],
        cwd=directory,
        env=os.environ | {"CODEPRIVACY_CACHE": str(cache_directory)},
        stdout=sys.stderr,
        check=True,
    )
    return json.loads((directory / f"{role}.json").read_bytes())


def describe_difference(actual, expected, tolerance):
    """Return "equal", or how the outcome `actual` departs from `expected` by more than `tolerance`."""
    if error := actual.get("error") or expected.get("error"):
        return f"failed with {error}"
    differences = [
        f"{key} is {actual['values'][key]:.3g}, not {value:.3g}"
        for key, value in expected["values"].items()
        if not abs(actual["values"][key] - value) <= tolerance
    ]
    return "; ".join(differences) or "equal"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=CHECKS, help="most need `prepare`; default: all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--role", choices=["tested", "reference"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.checks or list(CHECKS)
    if arguments.role:
        select_device(arguments.device)
        report = {"device": get_device_name(), "outcomes": run_checks(names, arguments.role == "tested")}
        Path(f"{arguments.role}.json").write_text(json.dumps(report))
        return

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_inputs(directory)
        tested = run_worker("tested", arguments.device, names, directory)
        completed_names = [name for name in names if "obstacle" not in tested["outcomes"][name]]
        reference = run_worker("reference", "cpu", completed_names or names, directory)
    print_header(["Path", "Result", f"{tested['device']} (s)", f"{reference['device']} (s)"])
    has_difference = False
    for name, actual in tested["outcomes"].items():
        if "obstacle" in actual:
            print_row([name, f"not checked: {actual['obstacle']}", "", ""])
            continue
        expected = reference["outcomes"][name]
        description = describe_difference(actual, expected, CHECKS[name].tolerance)
        has_difference |= description != "equal"
        print_row([name, description, f"{actual['seconds']:.1f}", f"{expected['seconds']:.1f}"])
    sys.exit(has_difference)


if __name__ == "__main__":
    main()
