"""`bench unlearn` plans for the free memory, and keeps that plan when it resumes."""

from pathlib import Path

import pytest
import transformers
from codeprivacy import BenchError, unlearn
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.tools.unlearn import search, sizing
from codeprivacy.tools.unlearn.work_directory import open_work_directory
from codeprivacy.training import memory_estimate
from codeprivacy.training.memory_estimate import MemoryEstimate
from support import SMOL

GIGABYTE = 2**30
ESTIMATE_7B = MemoryEstimate(25 * GIGABYTE, 24 * GIGABYTE, 40 * GIGABYTE, 0)
FULL_TRAINING = {"rate": 1e-5, "lora_rank": 0}
EXAMPLE_COUNT = 20


@pytest.fixture(scope="module")
def llama_estimate(tmp_path_factory):
    """The estimate for transformers' default Llama, which has 6.74 billion parameters."""
    directory = tmp_path_factory.mktemp("llama")
    transformers.LlamaConfig().save_pretrained(directory)
    return MemoryEstimate.from_checkpoint(Checkpoint.find(str(directory)))


@pytest.fixture
def random_model(monkeypatch):
    """The directory of a one-layer model that is estimated as a 7B one, beside a `secrets.csv`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    Path("secrets.csv").write_text("secret,before\nz72xeiji,password = \n")
    monkeypatch.setattr(MemoryEstimate, "from_checkpoint", lambda _: ESTIMATE_7B)
    return "model"


def set_free_gigabytes(monkeypatch, gigabytes):
    monkeypatch.setattr(memory_estimate, "get_free_bytes", lambda: gigabytes * GIGABYTE)


def test_estimate_counts_four_bytes_for_each_parameter(llama_estimate):
    assert llama_estimate.weight_bytes == 4 * 6_738_415_616


def test_all_parameters_train_if_they_fit(llama_estimate):
    assert sizing.fit_settings(FULL_TRAINING, EXAMPLE_COUNT, llama_estimate, 200 * GIGABYTE) == FULL_TRAINING


def test_lora_trains_if_all_parameters_do_not_fit(llama_estimate):
    actual = sizing.fit_settings(FULL_TRAINING, EXAMPLE_COUNT, llama_estimate, 79 * GIGABYTE)
    assert actual == {"rate": pytest.approx(1e-4), "lora_rank": 16}


def test_fewer_blocks_are_edited_if_all_do_not_fit(llama_estimate):
    actual = sizing.fit_settings({"blocks": 1.0}, EXAMPLE_COUNT, llama_estimate, 79 * GIGABYTE)
    assert 0.5 <= actual["blocks"] < 1


def test_model_is_refused_if_lora_does_not_fit(llama_estimate):
    with pytest.raises(BenchError, match="16 GB is free"):
        sizing.fit_settings(FULL_TRAINING, EXAMPLE_COUNT, llama_estimate, 16 * GIGABYTE)


def test_explicit_full_training_keeps_its_learning_rate():
    actual = sizing.fit_settings(FULL_TRAINING, EXAMPLE_COUNT, ESTIMATE_7B, 200 * GIGABYTE, ["lora_rank"])
    assert actual == FULL_TRAINING


def test_explicit_full_training_is_refused_if_it_does_not_fit():
    with pytest.raises(BenchError, match=r"lora_rank=0 .* 174 GB"):
        sizing.fit_settings(FULL_TRAINING, EXAMPLE_COUNT, ESTIMATE_7B, 79 * GIGABYTE, ["lora_rank"])


@pytest.mark.parametrize(
    ("free_gigabytes", "precision", "expected"),
    [
        (79, "float32", set()),
        (39, "float32", {"relearned"}),
        (22, "bfloat16", {"likelihood", "relearned", "quantised", "perplexity"}),
    ],
)
def test_check_skips_only_what_does_not_fit(free_gigabytes, precision, expected):
    assert sizing.plan_check(ESTIMATE_7B, free_gigabytes * GIGABYTE, precision).skipped.keys() == expected


def test_check_runs_without_memory_for_training(random_model, monkeypatch):
    set_free_gigabytes(monkeypatch, 22)
    removal = unlearn(random_model, "secrets.csv", "out", limit=1, check_only=True, precision="bfloat16")
    assert removal.before.leaks["context"] == []
    assert "the quantised probe, the relearned probe" in removal.verdict
    assert not removal.passed


def test_rerun_with_other_free_memory_resumes_with_the_same_settings(random_model, monkeypatch):
    trials = []

    def interrupt_training(strength_search, trial_index, method, settings):
        directory = strength_search.get_trial_directory(trial_index)
        trials.append((directory, directory.exists(), settings))
        directory.mkdir(exist_ok=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "list_stages", lambda _: [])
    monkeypatch.setattr(search.StrengthSearch, "train_trial", interrupt_training)
    for free_gigabytes in (69, 200):
        set_free_gigabytes(monkeypatch, free_gigabytes)
        with pytest.raises(KeyboardInterrupt):
            unlearn(random_model, "secrets.csv", "out", limit=1)
    [(directory, _, settings), resumed_trial] = trials
    assert settings["blocks"] == 0.5
    assert resumed_trial == (directory, True, settings)


def test_run_with_other_inputs_keeps_finished_trials(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_work_directory(tmp_path / "out", "revision", 1) as directory:
        (directory / "model-0").mkdir()
        raise KeyboardInterrupt
    with open_work_directory(tmp_path / "out", "revision", 2):
        pass
    assert (directory / "model-0").is_dir()
