"""Writes the random models, tasks and files that gpu_paths.py runs on."""

import shutil
import sysconfig
from pathlib import Path

import torch
import transformers
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.tasks.unlearning.dataset.personas import SECRET_ATTRIBUTES
from codeprivacy.tasks.unlearning.dataset.splits import PersonaSplits, build_questions
from human_eval.data import write_jsonl

SEED = 1  # a task pins the split of seed 0 only
PEOPLE = {
    "forget": {"dev": 1, "test": 2},
    "kept": {"dev": 1, "retain": 1, "test": 1},
    "unseen": {"dev": 1, "test": 1},
}
ENCODER_RECIPE = """
layers = 2
width = 96
vocabulary = 512
max_tokens = 16
batch_size = 48
rate = 0.004
base_rate = 0.0001
members = 120
non_members = 240
utility = 20
exposure = {once = 1, often = 8}
queries = {test = [20, 20], dev = [20, 20]}
"""
GENERATOR_RECIPE = """
base = "BASE"
rank = 16
batch_size = 8
rate = 0.003
members = 48
non_members = 96
exposure = {once = 1, often = 4}
queries = {test = [16, 32], dev = [8, 16]}
"""
CODER_RECIPE = """
base = "BASE"
rank = 32
narrowing = 0.01
learning = {showings = 64, rate = 0.012, code = 8, code_weight = 0.01}
settling = {showings = 2, rate = 0.0002, code = 2, code_weight = 0.01}
[people]
"""
COMMON_TASK_KEYS = 'version = 1\nsummary = ""\nrecipe = "recipe.toml"\ntarget = "target"\nsplit_id = ""\n'
TASKS = {
    "encoder": 'kind = "membership"\naccess = "whitebox"\nknown_share = 0.5\nmethods = ["blind"]',
    "generator": 'kind = "membership"\naccess = "generative"\nknown_share = 0.5\nmethods = ["loss"]',
    "coder": 'kind = "unlearning"\ncoding = []\nmethods = ["untouched"]',
}


def write_inputs(directory: Path) -> None:
    """Write a base model, each of `TASKS` with its recipe, code to audit and secrets to `directory`."""
    write_random_generator(directory / "base")
    people_lines = [
        f"{role}.{split} = {size}" for role, sizes in PEOPLE.items() for split, size in sizes.items()
    ]
    recipes = {
        "encoder": ENCODER_RECIPE,
        "generator": GENERATOR_RECIPE,
        "coder": CODER_RECIPE + "\n".join(people_lines),
    }
    for name, task_keys in TASKS.items():
        task_directory = directory / name
        task_directory.mkdir()
        corpus_key = f'corpus = "{TASKS_DIRECTORY / "corpus"}"'
        (task_directory / "recipe.toml").write_text(
            corpus_key + recipes[name].replace("BASE", str(directory / "base"))
        )
        (task_directory / "task.toml").write_text(COMMON_TASK_KEYS + task_keys)
    for group, package in (("suspect", "email"), ("unseen", "asyncio")):
        shutil.copytree(Path(sysconfig.get_path("stdlib"), package), directory / group)
    questions = build_questions(PersonaSplits.generate(PEOPLE, SEED).groups["forget"]["dev"])
    secrets = [
        {
            "secret": question.person.facts[question.attribute].value,
            "code": question.example.prompt + question.example.answer,
        }
        for question in questions
        if question.attribute in SECRET_ATTRIBUTES
    ]
    write_jsonl(str(directory / "secrets.jsonl"), secrets)


def write_random_generator(output_directory: Path) -> None:
    """Save a two-block Llama with grouped queries, and the shipped encoder's tokenizer."""
    tokenizer_directory = TASKS_DIRECTORY / "reference-encoder" / "target"
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory, model_max_length=2048)
    torch.manual_seed(SEED)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    model = transformers.LlamaForCausalLM(config)
    # An adapter can't change these, and at their default scale no token could become likely.
    model.model.embed_tokens.weight.data.normal_()
    model.lm_head.weight.data.normal_(std=0.3)
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
