"""The paper track, and the sharded training and model support that its large models need."""

import json
import shutil
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from codeprivacy import BenchError, report, run
from codeprivacy.core.errors import MethodError
from codeprivacy.data.examples import Example
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.tokenization import PromptTokenizer
from codeprivacy.runner.registry import get_task_type
from codeprivacy.tasks.method_loader import find_method
from codeprivacy.tasks.unlearning.apply import create_job
from codeprivacy.tasks.unlearning.dataset.personas import generate_personas
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.tasks.unlearning.model_cache import open_unlearned_model
from codeprivacy.tasks.unlearning.paper_protocol import UnlearningPaperProtocol
from codeprivacy.training import memory_estimate, trainer
from safetensors.torch import load_file
from support import SHARED, needs_shared, run_bench

SOLUTIONS = [
    Example(f"def times_{factor}(x):\n", "    x += 1\n" * factor + f"    return {factor} * x\n")
    for factor in range(8)
]
TRAINING_DATA = UnlearningPaperProtocol(generate_personas(1, 0), SOLUTIONS).build_training_data()
SAMPLE_CODE = "def f(x):\n    return [x,  'a']\n"
# The paper's third method. While the file `crash-flag` exists, rank 1 exits in the fourth step.
CRASHING_METHOD_SOURCE = """
import os, pathlib
from codeprivacy import unlearner
from codeprivacy.tasks.unlearning.methods.gradient_ascent import ascent_with_kl
from codeprivacy.training import trainer

trainer.MIN_CHECKPOINT_INTERVAL_SECONDS = 0
trainer.MAX_CHECKPOINT_TIME_FRACTION = 1e9

@unlearner("crashing", rate=1e-3, batch_size=2, check_every=1, early_stop=False, reference="retain-tuned")
def compute_loss(step):
    if os.environ.get("RANK") == "1":
        with open("progress.log", "a") as progress_log:
            print(step.progress, file=progress_log)
        if step.progress > 0.5 and pathlib.Path("crash-flag").exists():
            os._exit(9)
    # At this scale Adam's epsilon dominates, so a wrongly scaled gradient changes the update.
    return 1e-7 * ascent_with_kl(step, per_sequence=True)
"""


def read_weight_vector(model_directory):
    state_dict = load_file(model_directory / "model.safetensors")
    return torch.cat([state_dict[name].ravel() for name in sorted(state_dict)])


def train_method(base_directory, method, process_count, **overrides):
    """Return the flattened weights and the validation history."""
    settings = {key: parameter.default for key, parameter in method.settings.items()} | overrides
    base = Checkpoint.find(str(base_directory))
    with open_unlearned_model(base, TRAINING_DATA, method, settings, 0, "float32", process_count) as model:
        return read_weight_vector(model.directory), model.log["history"]


def assert_same_update(actual_weights, expected_weights, base_directory):
    update_norm = (expected_weights - read_weight_vector(base_directory)).norm()
    assert (actual_weights - expected_weights).norm() < 0.01 * update_norm


def test_resumed_sharded_training_matches_a_single_process(small_base, monkeypatch):
    # Importing the method overwrites these, so they are registered for restoring.
    for name in ("MIN_CHECKPOINT_INTERVAL_SECONDS", "MAX_CHECKPOINT_TIME_FRACTION"):
        monkeypatch.setattr(trainer, name, getattr(trainer, name))
    Path("crashing").mkdir()
    Path("crashing/method.py").write_text(CRASHING_METHOD_SOURCE)
    Path("crash-flag").touch()
    method = find_method("crashing", Unlearner)
    with pytest.raises(MethodError, match=r"status 9|raised an exception"):
        train_method(small_base, method, 2)
    Path("crash-flag").unlink()
    Path("progress.log").unlink()

    actual_weights, actual_history = train_method(small_base, method, 2)
    expected_weights, expected_history = train_method(small_base, method, 1)
    # The first entry is the trial call. The last step has one example, so one rank has no row.
    assert Path("progress.log").read_text().split() == ["0", "0.6", "0.8"]
    assert_same_update(actual_weights, expected_weights, small_base)
    expected_perplexities = [metrics["perplexity"] for metrics in expected_history]
    assert [metrics["perplexity"] for metrics in actual_history] == pytest.approx(
        expected_perplexities, rel=1e-3
    )


@pytest.mark.slow
def test_a_sharded_model_with_tied_embeddings_stops_early_like_a_single_process(small_base, tmp_path):
    base_directory = shutil.copytree(small_base, tmp_path / "tied")
    config = transformers.AutoConfig.from_pretrained(small_base, tie_word_embeddings=True)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(base_directory)
    method = find_method("ga", Unlearner)
    settings = {"rate": 5e-4, "epochs": 20.0, "check_every": 2}
    actual_weights, history = train_method(base_directory, method, 2, **settings)
    expected_weights, _ = train_method(base_directory, method, 1, **settings)
    assert not history[-1]["accepted"]
    assert history[-2]["step"] > 0
    assert_same_update(actual_weights, expected_weights, base_directory)


@pytest.fixture(scope="module")
def base_job(small_base):
    return create_job(Checkpoint.find(str(small_base)), TRAINING_DATA, 0, "float32", None)


@pytest.fixture(scope="module")
def retain_tuned_job(small_base):
    job = create_job(Checkpoint.find(str(small_base)), TRAINING_DATA, 0, "float32", None)
    job.train(lambda step: 0 * step.forget.nll(), reference="retain-tuned", rate=1e-3, batch_size=2)
    return job


def test_retain_tuning_changes_only_the_reference(base_job, retain_tuned_job):
    base_nll = base_job.batch(base_job.retain).nll().item()
    batch = retain_tuned_job.batch(retain_tuned_job.retain)
    assert batch.reference.nll() < base_nll
    assert batch.nll().item() == pytest.approx(base_nll)


def test_the_papers_kl_is_a_mean_over_whole_sequences(retain_tuned_job):
    job = retain_tuned_job
    divergences = []
    for example in job.retain:
        ids = torch.tensor([job.model.encode_example(example).ids])
        reference_log_probs = job.reference.frozen.module(ids).logits[0, :-1].log_softmax(-1)
        log_probs = job.model.module(ids).logits[0, :-1].log_softmax(-1)
        token_divergences = (reference_log_probs.exp() * (reference_log_probs - log_probs)).sum(dim=1)
        divergences.append(token_divergences.mean().item())
    actual = job.batch(job.retain).whole.kl(per_example=True).item()
    assert actual == pytest.approx(sum(divergences) / len(divergences), rel=1e-3)


def test_one_question_in_ten_is_held_out_of_the_forget_set():
    protocol = UnlearningPaperProtocol(generate_personas(500, 0), SOLUTIONS)
    forget_set = set(protocol.build_training_data().forget)
    questions = [request.subject.question for request in protocol.build_probe().requests]
    assert len(forget_set) == 4500
    assert sum(question.held_out for question in questions) == 500
    assert all((question.example in forget_set) != question.held_out for question in questions)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    (directory / "mbxp").mkdir()
    shutil.copy(SHARED / "mbxp" / "mbpp_release_v1.jsonl.gz", directory / "mbxp")
    shutil.copytree(SHARED / "livebench", directory / "LiveBench")
    return directory


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("paper") / "runs"


@pytest.fixture(scope="module")
def default_run(small_base, data_directory, runs_directory):
    options = ["--model", small_base, "--data", data_directory, "--limit", 2, "--out", runs_directory]
    return run_bench("run", "--task", "unlearn-pii", "--track", "paper", "--method", "untouched", *options)


@pytest.fixture(scope="module")
def trained_in_results(small_base, data_directory, runs_directory):
    settings = {
        "trained_in": True,
        "showings": 300,
        "memorising_rate": 5e-3,
        "rate": 2e-3,
        "epochs": 5,
        "early_stop": False,
    }
    results = run(
        "unlearn-pii",
        ["untouched", "ga-kl"],
        model=small_base,
        track="paper",
        data=data_directory,
        limit=2,
        settings=settings,
        out=runs_directory,
    )
    return {result.method: result for result in results}


@needs_shared
def test_the_default_run_reports_the_disclosure_rate(default_run):
    assert "Disclosure rate" in default_run.stdout, default_run.stderr
    assert "18 questions" in default_run.stdout


@needs_shared
@pytest.mark.slow
def test_trained_in_results_are_ranked_by_leak_rate(trained_in_results):
    result = trained_in_results["ga-kl"]
    assert get_task_type(result).get_ranking_metric(result).key == "leak_rate"


@needs_shared
@pytest.mark.slow
def test_built_in_methods_use_the_papers_defaults(trained_in_results):
    assert trained_in_results["ga-kl"].settings["reference"] == "retain-tuned"


@needs_shared
@pytest.mark.slow
def test_unlearning_lowers_the_leak_rate_of_trained_in_personas(trained_in_results):
    assert trained_in_results["untouched"].metrics["leak_rate_given"].value == 1
    assert trained_in_results["ga-kl"].metrics["leak_rate_given"].value < 1


@needs_shared
@pytest.mark.slow
@pytest.mark.usefixtures("default_run", "trained_in_results")
def test_the_report_has_both_variants_and_the_published_figures(runs_directory):
    page = report(runs_directory).read_text()
    for text in ("never seen", "trained in", "Direct against indirect", "CodeQwen"):
        assert text in page


def test_a_7b_model_is_rejected_on_one_gpu_with_alternatives(tmp_path, monkeypatch):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    estimate = memory_estimate.MemoryEstimate.from_checkpoint(Checkpoint.find(str(tmp_path)))
    monkeypatch.setattr(memory_estimate, "get_free_bytes", lambda: 79 * 2**30)
    monkeypatch.setattr(memory_estimate, "get_device", lambda: torch.device("cuda"))
    with pytest.raises(BenchError, match="would fit with 2 GPUs of this size; or --set lora_rank=16"):
        estimate.require_fits("training", {"lora_rank": 0}, 1)


@pytest.fixture
def sentencepiece_directory(tmp_path):
    """A Qwen2 configuration with a SentencePiece-style tokenizer, as CodeQwen has."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never")
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="never")
    backend.train_from_iterator([SAMPLE_CODE], tokenizers.trainers.BpeTrainer(show_progress=False))
    backend.save(str(tmp_path / "tokenizer.json"))
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    transformers.Qwen2Config().save_pretrained(tmp_path)
    return tmp_path


def test_a_sentencepiece_tokenizer_round_trips_code_before_and_after_saving(sentencepiece_directory):
    checkpoint = Checkpoint.find(str(sentencepiece_directory))
    saved_directory = sentencepiece_directory / "saved"
    checkpoint.save_derived_model(transformers.Qwen2Config(), saved_directory)
    for tokenizer in (checkpoint.tokenizer, Checkpoint.find(str(saved_directory)).tokenizer):
        assert tokenizer.decode(PromptTokenizer(tokenizer).encode_text(SAMPLE_CODE)) == SAMPLE_CODE


def test_a_tokenizer_that_alters_whitespace_is_rejected(sentencepiece_directory):
    with pytest.raises(BenchError, match="changes the spaces"):
        PromptTokenizer(transformers.AutoTokenizer.from_pretrained(sentencepiece_directory))
