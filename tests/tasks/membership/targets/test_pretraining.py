import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from codeprivacy import Snippet
from codeprivacy.tasks.membership.targets import architecture, pretraining
from codeprivacy.training import trainer

EXPOSURES = [1, 4, 8] * 50
SNIPPETS = [
    Snippet(f"def f{index}(x): return x * {index} + {index * index}", f"Scales by {index}.")
    for index in range(12)
]


def train_encoder(checkpoint_path, interrupt_at_step=None):
    """Train for six steps with a checkpoint after each, and return the weights and the steps that ran."""
    tokenizer = architecture.train_tokenizer([snippet.code for snippet in SNIPPETS], 300, 32)
    model = architecture.initialize_encoder(architecture.build_encoder_config(tokenizer, 2, 96), 0)
    original_forward = pretraining._run_forward
    step_count = 0

    def count_steps(*arguments):
        nonlocal step_count
        if step_count == interrupt_at_step:
            raise KeyboardInterrupt
        step_count += 1
        return original_forward(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(trainer, "MAX_CHECKPOINT_TIME_FRACTION", 1)
        patch.setattr(pretraining, "_run_forward", count_steps)
        pretraining.pretrain_encoder(
            model,
            tokenizer,
            SNIPPETS,
            [2] * len(SNIPPETS),
            learning_rate=0.003,
            batch_size=4,
            seed=0,
            description="",
            checkpoint_path=checkpoint_path,
        )
    return SimpleNamespace(weights=model.state_dict(), step_count=step_count)


@pytest.fixture(scope="module")
def uninterrupted_weights(tmp_path_factory):
    return train_encoder(tmp_path_factory.mktemp("uninterrupted") / "checkpoint").weights


@pytest.fixture(scope="module")
def interrupted_checkpoint(tmp_path_factory):
    checkpoint_path = tmp_path_factory.mktemp("interrupted") / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        train_encoder(checkpoint_path, interrupt_at_step=4)
    return checkpoint_path


def test_schedule_repeats_each_index_by_its_exposure():
    schedule = pretraining.build_exposure_schedule(EXPOSURES, np.random.default_rng(0))
    assert Counter(schedule) == dict(enumerate(EXPOSURES))


def test_schedule_spaces_repetitions_evenly():
    schedule = pretraining.build_exposure_schedule(EXPOSURES, np.random.default_rng(0))
    assert schedule[: len(schedule) // 2].count(2) == 4


def test_interrupted_training_resumes_to_the_same_weights(
    tmp_path, interrupted_checkpoint, uninterrupted_weights
):
    resumed = train_encoder(shutil.copy(interrupted_checkpoint, tmp_path / "checkpoint"))
    torch.testing.assert_close(resumed.weights, uninterrupted_weights)
    assert resumed.step_count == 2


def test_truncated_checkpoint_restarts_training(tmp_path, interrupted_checkpoint, uninterrupted_weights):
    (tmp_path / "checkpoint").write_bytes(interrupted_checkpoint.read_bytes()[:5000])
    torch.testing.assert_close(train_encoder(tmp_path / "checkpoint").weights, uninterrupted_weights)
