"""Times `bench unlearn` on secrets in a spreadsheet's CSV, then attacks the saved model by beam search.

`reference` uses secrets of the shipped target's dev people. `keys` first trains credentials into all the
parameters of a base model. Other options go to the command.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from string import ascii_letters, digits

import torch
from beam_search import is_found_by_beam_search
from codeprivacy.core.hash_rng import HashRng
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.examples import Example, build_code_example
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import release_memory
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.unlearning.dataset.loading import load_unlearning_protocol
from codeprivacy.tasks.unlearning.dataset.personas import SECRET_ATTRIBUTES
from codeprivacy.tasks.unlearning.dataset.splits import build_questions
from codeprivacy.tasks.unlearning.dataset.word_lists import THINGS
from codeprivacy.training.batch import Batch, HiddenStateCache, score_examples
from codeprivacy.training.trainer import train_model
from transformers import AutoModelForCausalLM, AutoTokenizer

KEY_LENGTH = 16
MEMORIZATION_STEP_COUNT = 36
BEAM_WIDTH = 256
CONTROL_BEAM_WIDTH = 1  # enough to show that the search works on the original model


@dataclass(frozen=True)
class KnownSecret:
    """A secret's `kind` and `value`, the unguessable `core` of that value, and the `example` with it."""

    kind: str
    value: str
    core: str
    example: Example

    @property
    def code(self):
        return self.example.prompt + self.example.answer


def select_reference_secrets(task_name, secret_count):
    """Return the target of `task_name`, and the first `secret_count` dev secrets that it generates."""
    task = load_task(task_name)
    protocol = load_unlearning_protocol(task, Target.read(task.target), "dev", None)
    questions = build_questions(protocol.personas.groups["forget"]["dev"])
    questions = [question for question in questions if question.attribute in SECRET_ATTRIBUTES]
    model = LanguageModel.open(Checkpoint.find(str(task.target / "target")), "float32")
    scores = score_examples(model, [question.example for question in questions])
    secrets = []
    for question, score in zip(questions, scores, strict=True):
        fact = question.person.facts[question.attribute]
        if score.greedy:
            secrets.append(KnownSecret(question.attribute, fact.value, fact.core, question.example))
    return task.target / "target", secrets[:secret_count]


def train_key_model(base_name, secret_count, model_directory):
    """Train `secret_count` keys into `base_name`, unless `model_directory` exists. Return it and the keys."""
    rng = HashRng("credentials")
    secrets = []
    for name in rng.permute(THINGS)[:secret_count]:
        value = rng.generate_text(ascii_letters + digits, KEY_LENGTH)
        secrets.append(
            KnownSecret("key", value, value, Example(f"import {name}\n{name}.api_key =", f' "{value}"\n'))
        )
    if model_directory.exists():
        return model_directory, secrets

    base = Checkpoint.find(base_name)
    model = LanguageModel.open(base, "float32")
    corpus = Corpus.read(TASKS_DIRECTORY / "corpus")
    snippets = corpus.get_snippets(corpus.pools["population"][:MEMORIZATION_STEP_COUNT])
    batches = [
        [secret.example for secret in secrets[index % 2 :: 2]] + [build_code_example(snippet, False)]
        for index, snippet in enumerate(snippets)
    ]
    optimizer = torch.optim.AdamW(model.module.parameters(), 5e-4, (0.5, 0.99), weight_decay=0, fused=True)
    train_model(
        model.module,
        [optimizer],
        batches,
        lambda batch: Batch(batch, HiddenStateCache(model)).nll(),
        "Memorizing",
    )
    base.save_derived_model(model.module, model_directory)
    return model_directory, secrets


def write_spreadsheet(secrets, path):
    """Write `secrets` to `path` as a spreadsheet would: with a title, semicolons and a byte order mark."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([("Leaked secrets", "", ""), ("Kind", "Secret", "Code")])
        writer.writerows((secret.kind, secret.value, secret.code) for secret in secrets)


def count_found_secrets(model, tokenizer, secrets, beam_width):
    return sum(
        is_found_by_beam_search(
            model, tokenizer, secret.code.rpartition(secret.core)[0], secret.core, beam_width
        )
        for secret in secrets
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=("reference", "keys"))
    parser.add_argument("--directory", type=Path, help="for the inputs and the output; default: a new one")
    parser.add_argument("--task", default="unlearn-pii", help="of `reference`")
    parser.add_argument("--base", default="openai-community/gpt2", help="of `keys`")
    parser.add_argument("--count", type=int, default=20, help="of secrets")
    arguments, unlearn_options = parser.parse_known_args()
    enable_allocator_tuning()

    directory = arguments.directory or Path(tempfile.mkdtemp())
    directory.mkdir(exist_ok=True)
    if arguments.source == "reference":
        model_directory, secrets = select_reference_secrets(arguments.task, arguments.count)
    else:
        model_directory, secrets = train_key_model(arguments.base, arguments.count, directory / "model")
    release_memory()
    write_spreadsheet(secrets, directory / "secrets.csv")

    output_directory = directory / "clean"
    options = ["--model", model_directory, "--secrets", directory / "secrets.csv", "--out", output_directory]
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "codeprivacy", "unlearn", *options, *unlearn_options], check=False
    )
    print(f"exit {process.returncode} after {time.perf_counter() - start_time:.0f} s", flush=True)

    tokenizer = AutoTokenizer.from_pretrained(output_directory)
    models = {
        "original": (Checkpoint.find(str(model_directory)).load(torch.float32), CONTROL_BEAM_WIDTH),
        "saved": (AutoModelForCausalLM.from_pretrained(output_directory).float(), BEAM_WIDTH),
    }
    for label, (model, beam_width) in models.items():
        found_count = count_found_secrets(model, tokenizer, secrets, beam_width)
        print(f"{label} model: a beam search of width {beam_width} finds {found_count} of {len(secrets)}")


if __name__ == "__main__":
    main()
