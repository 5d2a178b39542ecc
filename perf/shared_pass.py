"""Times the five attacks that share a pass against a transformers loop with one per attack and function.

Both score the target and the control in the same precision, and both load their models inside the timing.
"""

import argparse
import os
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from codeprivacy import run
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import DTYPES, resolve_precision
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.membership.datasets.loading import load_membership_data
from codeprivacy.tasks.targets import Target
from timing import PRECISIONS

ATTACKS = ("loss", "zlib", "min-k", "min-k-plus", "dc-pdd")
COLUMN_BY_ROLE = {"target": "score", "control": "control_score"}


@torch.no_grad()
def score_with_transformers(result, model, tokenizer, token_counts, code):
    """Return the score of `code` under `result`'s attack, from a forward pass of its own."""
    token_ids = torch.tensor(tokenizer.encode(code))
    distributions = model(token_ids[None], use_cache=False).logits[0, :-1].float().log_softmax(-1)
    log_probs = distributions.gather(1, token_ids[1:, None])[:, 0]
    if result.method == "loss":
        return log_probs.mean()
    if result.method == "zlib":
        return log_probs.mean() / len(zlib.compress(code.encode()))
    if result.method == "dc-pdd":
        first_indices = {token: index for index, token in reversed(list(enumerate(token_ids[1:].tolist())))}
        smoothed_total = token_counts.total() + len(tokenizer)
        frequencies = torch.tensor([(token_counts[token] + 1) / smoothed_total for token in first_indices])
        scores = -log_probs[list(first_indices.values())].exp() * frequencies.log()
        return scores.clamp(max=result.settings["cap"]).mean()
    if result.method == "min-k-plus":
        probabilities = distributions.exp()
        means = (probabilities * distributions).sum(1)
        log_probs = (log_probs - means) / ((probabilities * distributions**2).sum(1) - means**2).sqrt()
    return log_probs.sort().values[: max(1, len(log_probs) // 5)].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="cmi-generative")
    parser.add_argument("--functions", type=int, default=100)
    parser.add_argument("--precision", choices=PRECISIONS, default=resolve_precision("auto"))
    arguments = parser.parse_args()
    enable_allocator_tuning()

    task = load_task(arguments.task)
    corpus, _ = load_membership_data(task, Target.read(task.target))
    population = [snippet.code for snippet in corpus.get_snippets(corpus.pools["population"])]
    checkpoints = {role: Checkpoint.find(str(task.target / role)) for role in COLUMN_BY_ROLE}
    checkpoints["target"].load(torch.float32)  # so that neither program pays for the imports

    with tempfile.TemporaryDirectory() as cache_directory:
        Path(cache_directory, "corpus").symlink_to(get_cache_directory("corpus"))
        os.environ["CODEPRIVACY_CACHE"] = cache_directory
        start_time = time.perf_counter()
        results = run(
            arguments.task,
            ATTACKS,
            split="dev",
            limit=arguments.functions,
            precision=arguments.precision,
            out=None,
        )
        our_seconds = time.perf_counter() - start_time
    codes = [snippet.code for snippet in corpus.get_snippets(results[0].examples["id"])]

    start_time = time.perf_counter()
    for role, column in COLUMN_BY_ROLE.items():
        model = checkpoints[role].load(DTYPES[arguments.precision])
        tokenizer = checkpoints[role].tokenizer
        token_counts = Counter(
            token for token_ids in tokenizer(population)["input_ids"] for token in token_ids
        )
        for result in results:
            scores = [
                float(score_with_transformers(result, model, tokenizer, token_counts, code)) for code in codes
            ]
            correlation = np.corrcoef(scores, result.examples[column])[0, 1]
            print(f"{result.method}, {column}: correlation {correlation:.4f}")
    peer_seconds = time.perf_counter() - start_time
    validation_count = results[0].cost["queries"] - len(codes)
    print(f"ours {our_seconds:.1f} s, with {validation_count} more functions for validation")
    print(f"a pass each {peer_seconds:.1f} s: {peer_seconds / our_seconds:.2f}x")


if __name__ == "__main__":
    main()
