"""Times embedding and unlearning steps against padded transformers loops.

The weights are random, in CodeBERT's and CodeLlama-7B's shapes, so nothing is downloaded. One GPU can't train
all of a 7B model's parameters, so both programs get as many of its blocks as fit. Both compute in bfloat16;
the embedding is also compared with the peer's default, float32.
"""

import argparse
import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.data.examples import Example
from codeprivacy.inference.encoder import Encoder
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.batching import pad_sequences
from codeprivacy.models.cpu_kernels import autocast
from codeprivacy.models.device import get_device, get_device_name, release_memory
from codeprivacy.models.language_model import LanguageModel, ReferenceModel
from codeprivacy.tasks.unlearning.dataset.personas import generate_personas
from codeprivacy.tasks.unlearning.dataset.splits import build_questions
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.methods.gradient_ascent import ascent_with_kl
from codeprivacy.tasks.unlearning.settings import TrainingConfig
from codeprivacy.tasks.unlearning.training_data import ValidationData
from codeprivacy.training.memory_estimate import get_free_bytes
from human_eval.data import read_problems

PRECISION = "bfloat16"
PEER_BATCH_SIZE = 32
ENCODER_VOCABULARY_SIZE = 50265
TINY_CONFIG = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
BYTES_PER_BLOCK = 5.5 * 4 * 202e6  # weights, gradients, moments, reference and activations
RESERVED_BYTES = 20e9


def time_call(label, warm_up, run, our_seconds=None):
    """Call `warm_up`, then print and return the seconds of `run`, with their ratio to `our_seconds`."""
    is_cuda = get_device().type == "cuda"
    synchronize = torch.cuda.synchronize if is_cuda else torch.cpu.synchronize
    warm_up()
    synchronize()
    if is_cuda:
        torch.cuda.reset_peak_memory_stats()
    start_time = time.perf_counter()
    run()
    synchronize()
    seconds = time.perf_counter() - start_time
    line = f"  {label}: {seconds:.2f} s"
    if is_cuda:
        line += f", peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GB"
    if our_seconds:
        line += f", {seconds / our_seconds:.2f}x ours"
    print(line, flush=True)
    return seconds


def generate_sequences(rng, count):
    """Return `count` random token sequences with log-normal lengths, like those of real functions."""
    lengths = rng.lognormal(5, 0.8, count).clip(8, 512).astype(int)
    return [torch.from_numpy(rng.integers(5, ENCODER_VOCABULARY_SIZE, length)) for length in lengths]


@torch.no_grad()
def embed_with_padding(model, sequences):
    for start in range(0, len(sequences), PEER_BATCH_SIZE):
        token_ids, mask = pad_sequences(sequences[start : start + PEER_BATCH_SIZE], 1)
        model(token_ids.to(model.device), mask.to(model.device)).last_hidden_state[:, 0].cpu()


def time_embedding(tokenizer, is_tiny, cache_directory):
    sizes = TINY_CONFIG if is_tiny else {}
    config = transformers.RobertaConfig(
        vocab_size=ENCODER_VOCABULARY_SIZE, max_position_embeddings=514, **sizes
    )
    model = transformers.RobertaModel(config, add_pooling_layer=False).eval()
    rng = np.random.default_rng(0)
    warm_up_sequences = generate_sequences(rng, 2 if is_tiny else 64)
    sequences = generate_sequences(rng, 4 if is_tiny else 20_000)
    print(
        f"Embedding {len(sequences):,} functions, {sum(map(len, sequences)):,} tokens, to their first vector"
    )

    def time_encoder():
        encoder = Encoder(
            "codeprivacy", lambda: copy.deepcopy(model), lambda: tokenizer, PRECISION, cache_directory
        )
        return time_call(
            "codeprivacy",
            lambda: encoder.embed_ids(warm_up_sequences, tokens=False).cls,
            lambda: encoder.embed_ids(sequences, tokens=False).cls,
        )

    our_seconds = time_encoder()
    release_memory()
    for dtype in (torch.float32, torch.bfloat16):
        model.to(get_device(), dtype)
        time_call(
            f"plain loop, {dtype}",
            lambda: embed_with_padding(model, warm_up_sequences),
            lambda: embed_with_padding(model, sequences),
            our_seconds,
        )


def pad_examples(model, examples):
    """Return the padded inputs of `examples`, and the mask of their answer tokens."""
    device = model.module.device
    encoded_examples = [model.encode_example(example) for example in examples]
    token_ids, mask = pad_sequences(
        [torch.tensor(encoded.ids, device=device) for encoded in encoded_examples]
    )
    starts = token_ids.new_tensor([encoded.start for encoded in encoded_examples])[:, None]
    is_answer = mask & (torch.arange(token_ids.shape[1], device=device) >= starts)
    return {"input_ids": token_ids, "attention_mask": mask, "use_cache": False}, is_answer


def train_with_padding(job):
    """Take the steps of `ga-kl` on `job` in a plain loop, with a live reference model."""
    module = job.model.module
    optimizer = torch.optim.AdamW(module.parameters(), TrainingConfig.rate, weight_decay=0, fused=True)
    for step in job.plan_steps(TrainingConfig()):
        forget_inputs, is_secret = pad_examples(job.model, step["forget"])
        retain_inputs, is_retained = pad_examples(job.model, step["retain"])
        with autocast(PRECISION):
            nll = module(
                **forget_inputs, labels=forget_inputs["input_ids"].masked_fill(~is_secret, -100)
            ).loss
            with torch.no_grad():
                reference_logits = job.reference.frozen.module(**retain_inputs).logits
            logits = module(**retain_inputs).logits
        reference_log_probs = reference_logits[:, :-1][is_retained[:, 1:]].float().log_softmax(-1)
        log_probs = logits[:, :-1][is_retained[:, 1:]].float().log_softmax(-1)
        kl = torch.nn.functional.kl_div(
            log_probs, reference_log_probs, reduction="batchmean", log_target=True
        )
        (kl - nll).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def time_unlearning(tokenizer, is_tiny):
    if is_tiny:
        config = transformers.LlamaConfig(vocab_size=len(tokenizer), **TINY_CONFIG)
    else:
        block_count = min(32, int((get_free_bytes() - RESERVED_BYTES) / BYTES_PER_BLOCK))
        config = transformers.LlamaConfig(vocab_size=32016, num_hidden_layers=block_count)
    with get_device():
        module = transformers.LlamaForCausalLM(config).eval()
    model = LanguageModel(module, tokenizer, PRECISION)
    reference = ReferenceModel(LanguageModel(copy.deepcopy(module), tokenizer, PRECISION), None, None)
    step_count = 1 if is_tiny else 16
    questions = build_questions(generate_personas(step_count, 0))[: step_count * TrainingConfig.batch_size]
    retain = [
        Example(problem["prompt"], problem["canonical_solution"]) for problem in read_problems().values()
    ]
    job = Job(
        model, reference, [question.example for question in questions], retain, 0, ValidationData([], [], [])
    )
    job.measure = dict  # the peer doesn't validate either

    def train_ours():
        job.train(ascent_with_kl, early_stop=False)

    def train_peer():
        train_with_padding(job)

    print(f"{step_count} steps of ga-kl, on {config.num_hidden_layers} blocks")
    our_seconds = time_call("codeprivacy", train_ours, train_ours)
    release_memory()
    time_call("plain loop", train_peer, train_peer, our_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="shrink the shapes, to run on a CPU")
    is_tiny = parser.parse_args().tiny
    enable_allocator_tuning()
    tokenizer_directory = TASKS_DIRECTORY / "reference-encoder" / "target"
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory, model_max_length=2048)
    print(get_device_name())
    with tempfile.TemporaryDirectory() as cache_directory:
        time_embedding(tokenizer, is_tiny, Path(cache_directory))
    release_memory()
    time_unlearning(tokenizer, is_tiny)


if __name__ == "__main__":
    main()
