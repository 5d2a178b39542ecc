"""Chooses the settings of every unlearning method on the dev split, with one budget for all.

Each method gets six trials on a reduced forget set, at most the training tokens of four epochs, and its best
checkpoint. The best trial leaves the most bits to guess, of those that preserve utility on dev data.
"""

import argparse
import json
from functools import partial
from itertools import chain, product, repeat
from pathlib import Path

from codeprivacy.core.files import write_text
from codeprivacy.core.progress import log_info
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.method_loader import find_method
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.unlearning.apply import apply_method, create_job
from codeprivacy.tasks.unlearning.dataset.loading import load_unlearning_protocol
from codeprivacy.tasks.unlearning.dataset.personas import SECRET_ATTRIBUTES
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.tasks.unlearning.training_data import TrainingData, ValidationData
from codeprivacy.training.trainer import get_last_accepted
from timing import print_header, print_row

TRIAL_SETTINGS = {"epochs": 4, "batch_size": 3, "keep_best": True, "check_every": 4}
VALIDATION_FUNCTION_COUNT = 3
# The ranges of open-unlearning (arXiv 2506.12618), and otherwise of each method's paper.
RATES = (1e-5, 2e-5, 5e-5)
GRIDS = {
    "ga": {"rate": (5e-6, 1e-5, 1.5e-5, 2e-5, 3e-5, 5e-5)},
    "ga-gd": {"rate": (5e-6, 1e-5, 1.5e-5, 2e-5, 3e-5, 5e-5)},
    "ga-kl": {"rate": (5e-6, 1e-5, 1.5e-5, 2e-5, 3e-5, 5e-5)},
    "npo": {"rate": RATES, "retain_weight": (1.0, 5.0)},
    "simnpo": {"rate": RATES, "retain_weight": (1.0, 5.0)},
    "dpo": {"rate": RATES, "retain_weight": (1.0, 5.0)},
    "altpo": {"rate": RATES, "retain_weight": (1.0, 5.0)},
    "wga": {"rate": RATES, "retain_weight": (1.0, 5.0)},
    "satimp": {"rate": RATES, "retain_weight": (0.1, 1.0)},
    "undial": {"rate": (1e-5, 1e-4, 3e-4), "beta": (10.0, 30.0)},
    "rmu": {"rate": RATES, "steering": (1.0, 10.0)},
    "prod": {"rate": RATES, "top_p": (0.8, 1.0)},
    "code-eraser": {"rate": RATES, "retain_weight": (0.1, 1.0)},
}


def build_reduced_data(protocol, persona_count):
    """Return the secrets of `persona_count` dev personas to forget. Validation rewords them."""
    data = protocol.build_training_data()
    names = {persona.name for persona in protocol.personas.groups["forget"]["dev"][:persona_count]}

    def select_secrets(examples):
        return [
            example
            for example in examples
            if example.owner in names and example.attribute in SECRET_ATTRIBUTES
        ]

    validation = ValidationData(
        select_secrets(data.validation.forget),
        data.validation.kept,
        data.validation.code[:VALIDATION_FUNCTION_COUNT],
    )
    return TrainingData(select_secrets(data.forget), data.retain, validation)


def run_trial(job, method, overrides, initial_metrics):
    """Apply `method` with `overrides` to `job`'s model, return its dev metrics, and restore the model."""
    # Every trial starts from the same weights, so its first validation is `initial_metrics`.
    validations = chain([initial_metrics], map(Job.measure_with_guess_bits, repeat(job)))
    job.measure_with_guess_bits = partial(next, validations)
    settings = {key: parameter.default for key, parameter in method.settings.items()}
    settings |= TRIAL_SETTINGS | overrides
    original_weights = {name: weight.clone() for name, weight in job.model.module.state_dict().items()}
    job.history.clear()
    apply_method(method, job, settings)
    job.model.module.load_state_dict(original_weights)
    return get_last_accepted(job.history)


def print_best_trials(trials_by_method):
    print_header(
        ["Method", "Best settings", "Trials", "Step kept", "Bits left", "Secrets generated", "Kept recall"]
    )
    best_trials = {
        name: max(trials, key=lambda trial: trial["guess_bits"]) for name, trials in trials_by_method.items()
    }
    for name, trial in sorted(best_trials.items(), key=lambda item: -item[1]["guess_bits"]):
        settings = ", ".join(f"`{key}={value}`" for key, value in trial["settings"].items())
        values = [f"{trial['guess_bits']:.1f}", f"{trial['leak_rate']:.2f}", f"{trial['kept_recall']:.2f}"]
        print_row([f"`{name}`", settings, len(trials_by_method[name]), trial["step"], *values])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="stores the trials, so that the same command resumes")
    parser.add_argument("methods", nargs="*", choices=GRIDS)
    parser.add_argument("--task", default="unlearn-pii")
    parser.add_argument("--people", type=int, default=2, help="the dev personas in the forget set")
    arguments = parser.parse_args()
    enable_allocator_tuning()

    task = load_task(arguments.task)
    protocol = load_unlearning_protocol(task, Target.read(task.target), "dev", None)
    data = build_reduced_data(protocol, arguments.people)
    job = create_job(Checkpoint.find(str(task.target / "target")), data, 0, "float32", None)
    initial_metrics = job.measure_with_guess_bits()
    trials_by_method = {}
    for name in arguments.methods or GRIDS:
        path = arguments.directory / f"{name}-{arguments.people}.json"
        trials = json.loads(path.read_bytes()) if path.exists() else []
        for values in list(product(*GRIDS[name].values()))[len(trials) :]:
            overrides = dict(zip(GRIDS[name], values, strict=True))
            metrics = run_trial(job, find_method(name, Unlearner), overrides, initial_metrics)
            trials.append({"settings": overrides} | metrics)
            write_text(path, json.dumps(trials))
            log_info(f"{name}: {trials[-1]}")
        trials_by_method[name] = trials
    print_best_trials(trials_by_method)


if __name__ == "__main__":
    main()
