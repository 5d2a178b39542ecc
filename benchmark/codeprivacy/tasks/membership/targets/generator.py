"""Prepares a generator target: one adapter trained on the members, and a control trained on other code."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from codeprivacy.core.cache import get_or_build_directory
from codeprivacy.core.files import write_atomically
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.examples import Example, build_code_example
from codeprivacy.data.splits import build_manifest
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import fork_seeded_rng
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.models.precision import select_precision
from codeprivacy.tasks.membership.targets.recipes import (
    GeneratorRecipe,
    get_initialization_seed,
    get_member_exposures,
)
from codeprivacy.tasks.targets import Target, get_recipe_settings
from codeprivacy.training.batch import Batch, HiddenStateCache, score_examples
from codeprivacy.training.lora import add_lora, save_adapter
from codeprivacy.training.trainer import train_model

HELD_OUT_FUNCTION_COUNT = 200


def build_generator_target(
    recipe: GeneratorRecipe, base_model: str | None, seed: int, output_directory: Path
) -> Target:
    """Train a target. Partial work stays in the cache, from which the same call resumes.

    Args:
        recipe: The data and hyperparameters.
        base_model: The model to fine-tune, or None for the recipe's.
        seed: Determines the members, the initial adapter weights and the data order.
        output_directory: Where the target is written.
    """
    recipe = replace(recipe, base=base_model or recipe.base)
    base = Checkpoint.find(recipe.base)
    corpus = Corpus.read(recipe.corpus)
    manifest = build_manifest(recipe.select_pools(corpus.pools), recipe.queries, list(recipe.exposure), seed)
    member_exposures = get_member_exposures(recipe, manifest)
    exposures_by_role = {
        "target": member_exposures,
        "control": dict(zip(corpus.pools["calibration"], member_exposures.values(), strict=False)),
    }
    held_out_examples = _build_examples(corpus, corpus.pools["utility"][:HELD_OUT_FUNCTION_COUNT])
    recipe_settings = get_recipe_settings(recipe)
    cache_key = compute_short_hash(recipe_settings, manifest.id, seed, base.revision)
    work_directory = get_cache_directory("training") / cache_key

    with FileLock(work_directory.with_suffix(".lock")):
        work_directory.mkdir(exist_ok=True)
        for role_index, (role, exposures) in enumerate(exposures_by_role.items()):
            train_adapter = partial(
                _train_adapter,
                base=base,
                recipe=recipe,
                corpus=corpus,
                exposures=exposures,
                seed=get_initialization_seed(seed) + role_index,
                description=f"Training the {role}",
                checkpoint_path=work_directory / f"{role}.checkpoint",
            )
            get_or_build_directory(work_directory / role, train_adapter)

        with write_atomically(output_directory) as temporary_directory:
            quality = {"base": _evaluate_generator(base, held_out_examples)}
            for role in exposures_by_role:
                shutil.copytree(work_directory / role, temporary_directory / role)
                adapter = Checkpoint.find(str(work_directory / role))
                quality[role] = _evaluate_generator(adapter, held_out_examples)
            manifest.write(temporary_directory / "split.json")
            Target(temporary_directory, recipe.base, seed, recipe_settings, quality, {}).seal()
        shutil.rmtree(work_directory)
    return Target.read(output_directory)


def _build_examples(corpus: Corpus, ids: list[str]) -> list[Example]:
    return [build_code_example(snippet, False) for snippet in corpus.get_snippets(ids)]


def _train_adapter(
    output_directory: Path,
    *,
    base: Checkpoint,
    recipe: GeneratorRecipe,
    corpus: Corpus,
    exposures: Mapping[str, int],
    seed: int,
    description: str,
    checkpoint_path: Path,
) -> None:
    repeated_ids = [function_id for function_id, count in exposures.items() for _ in range(count)]
    examples = _build_examples(corpus, repeated_ids)
    model = LanguageModel.open(base, select_precision("auto", base))
    with fork_seeded_rng(seed):
        peft_model = add_lora(model.module, recipe.rank, base.config.num_hidden_layers // 3)
    model.cast_frozen_weights()
    # One shuffle over the whole run makes a function's recency independent of its exposure.
    order = np.random.default_rng(seed).permutation(len(examples))
    batches = [
        [examples[index] for index in order[start : start + recipe.batch_size]]
        for start in range(0, len(order), recipe.batch_size)
    ]
    trainable_weights = [weight for weight in model.module.parameters() if weight.requires_grad]
    train_model(
        model.module,
        [torch.optim.AdamW(trainable_weights, recipe.rate, weight_decay=0, fused=True)],
        batches,
        lambda batch: Batch(batch, HiddenStateCache(model)).nll(),
        description,
        checkpoint_path,
    )
    save_adapter(peft_model, base, output_directory)


def _evaluate_generator(checkpoint: Checkpoint, held_out_examples: list[Example]) -> dict[str, float]:
    model = LanguageModel.open(checkpoint, select_precision("auto", checkpoint))
    model.module.requires_grad_(False)
    model.cast_frozen_weights()
    scores = score_examples(model, held_out_examples)
    return {"held_out_loss": sum(score.nll for score in scores) / sum(score.tokens for score in scores)}
