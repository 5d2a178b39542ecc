"""Times the same `ga-kl` steps here and in a transformers Trainer with a live reference model.

Both start from loaded models and take the same examples in the same order and precision. The Trainer runs in
its own process, with the default allocator. Length grouping forms other batches, so its losses differ.
"""

import argparse
import copy
import multiprocessing
import tempfile
import time
from pathlib import Path

import torch
import transformers
from codeprivacy.core.cache import SqliteCache
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import resolve_training_precision
from codeprivacy.models.language_model import ReferenceModel
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.unlearning.apply import create_job
from codeprivacy.tasks.unlearning.dataset.loading import load_unlearning_protocol
from codeprivacy.tasks.unlearning.job import FINAL_RATE_FRACTION
from codeprivacy.tasks.unlearning.methods.gradient_ascent import ascent_with_kl
from codeprivacy.tasks.unlearning.settings import TrainingConfig
from codeprivacy.training.trainer import compute_lr_factor

IGNORED_LABEL = -100


class PeerTrainer(transformers.Trainer):
    """The loss of `ga-kl`, against the model in `reference`. It appends each value to `losses`."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        retain_inputs = dict(inputs["retain"])
        is_answer = retain_inputs.pop("labels")[:, 1:] != IGNORED_LABEL
        with torch.no_grad():
            reference_log_probs = (
                self.reference(**retain_inputs).logits[:, :-1][is_answer].float().log_softmax(-1)
            )
        log_probs = model(**retain_inputs).logits[:, :-1][is_answer].float().log_softmax(-1)
        kl = torch.nn.functional.kl_div(
            log_probs, reference_log_probs, reduction="batchmean", log_target=True
        )
        loss = kl - model(**inputs["forget"]).loss
        self.losses.append(loss.item())
        return loss


def time_peer(model_name, rows, step_count, sampling_strategy, precision, output_directory):
    """Return the seconds and the losses of `step_count` steps of the Trainer on `rows`."""
    checkpoint = Checkpoint.find(model_name)
    pad_rows = transformers.DataCollatorForSeq2Seq(checkpoint.tokenizer)
    model = checkpoint.load(torch.float32)
    model.config.use_cache = False
    optimizer = torch.optim.AdamW(model.parameters(), TrainingConfig.rate, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: compute_lr_factor(step, step_count, FINAL_RATE_FRACTION)
    )
    training_arguments = transformers.TrainingArguments(
        output_directory,
        per_device_train_batch_size=TrainingConfig.batch_size,
        max_steps=step_count,
        train_sampling_strategy=sampling_strategy,
        bf16=precision == "bfloat16",
        use_cpu=not torch.cuda.is_available(),
        remove_unused_columns=False,
        save_strategy="no",
        disable_tqdm=True,
    )

    def collate_rows(batch_rows):
        return {name: dict(pad_rows([row[name] for row in batch_rows])) for name in ("forget", "retain")}

    trainer = PeerTrainer(model, training_arguments, collate_rows, rows, optimizers=(optimizer, schedule))
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.reference = copy.deepcopy(trainer.model).eval()
    trainer.losses = []
    start_time = time.perf_counter()
    trainer.train()
    return time.perf_counter() - start_time, trainer.losses


def build_peer_rows(job, step_count):
    """Return the pairs of examples of `job`'s first `step_count` steps, as a data set for the Trainer."""

    def encode_example(example):
        token_ids, answer_start = job.model.encode_example(example)
        return {
            "input_ids": list(token_ids),
            "labels": [IGNORED_LABEL] * answer_start + list(token_ids[answer_start:]),
        }

    rows = []
    for step in job.plan_steps(TrainingConfig(epochs=step_count))[:step_count]:
        for forget, retain in zip(
            map(encode_example, step["forget"]), map(encode_example, step["retain"]), strict=True
        ):
            # The Trainer groups by the length of `input_ids`.
            rows.append(
                {"forget": forget, "retain": retain, "input_ids": forget["input_ids"] + retain["input_ids"]}
            )
    return rows


def time_ours(job, checkpoint, step_count, state_cache):
    """Return the seconds and the losses of `step_count` steps of `job`."""
    job.reference = ReferenceModel(job.model, checkpoint, state_cache)
    _ = job.reference.frozen  # loaded before the timing starts, as the peer's is
    job.measure = dict  # the peer doesn't validate either
    losses = []

    def compute_loss(step):
        loss = ascent_with_kl(step)
        losses.append(loss.item())
        return loss

    epochs = (
        step_count * TrainingConfig.batch_size / len(job.forget) - 1e-9
    )  # never rounds up to another step
    start_time = time.perf_counter()
    job.train(compute_loss, epochs=epochs, early_stop=False)
    return time.perf_counter() - start_time, losses[-step_count:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="unlearn-pii")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    step_count = arguments.steps
    precision = resolve_training_precision("auto")
    task = load_task(arguments.task)
    training_data = load_unlearning_protocol(
        task, Target.read(task.target), "dev", None
    ).build_training_data()
    checkpoint = Checkpoint.find(str(task.target / "target"))

    def create_fresh_job():
        return create_job(checkpoint, training_data, 0, precision, None)

    with tempfile.TemporaryDirectory() as directory:
        # The peers run first, because child processes inherit allocator tuning.
        rows = build_peer_rows(create_fresh_job(), step_count)
        peer_timings = {}
        for strategy in ("sequential", "group_by_length"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peer_arguments = (checkpoint.name, rows, step_count, strategy, precision, directory)
                peer_timings[strategy] = pool.apply(time_peer, peer_arguments)
        enable_allocator_tuning()
        state_cache = SqliteCache(Path(directory) / "reference.sqlite")
        cold_seconds, losses = time_ours(create_fresh_job(), checkpoint, step_count, state_cache)
        cached_seconds, _ = time_ours(create_fresh_job(), checkpoint, step_count, state_cache)

    print(f"codeprivacy, {step_count} steps: {cold_seconds:.1f} s; {cached_seconds:.1f} s with cached states")
    for strategy, (seconds, peer_losses) in peer_timings.items():
        max_difference = max(
            abs(loss - peer_loss) for loss, peer_loss in zip(losses, peer_losses, strict=True)
        )
        ratios = f"{seconds / cold_seconds:.2f}x and {seconds / cached_seconds:.2f}x"
        print(
            f"Trainer, {strategy}: {seconds:.1f} s, {ratios}; losses differ by {max_difference:.1e} at most"
        )


if __name__ == "__main__":
    main()
