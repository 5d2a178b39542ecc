"""Times embedding against sentence-transformers. Run `scripts/setup perf` first.

Both compute the mean last-layer vector of the same functions, with the model loaded. Ours starts from a cold
cache, writes every token vector to it and reads them back.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from codeprivacy import Encoder
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.data.corpus import Corpus
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.device import DTYPES, get_device_name, resolve_precision
from codeprivacy.models.loading import load_masked_model, load_tokenizer
from codeprivacy.tasks.membership.method import Attack
from codeprivacy.tasks.method_loader import find_method
from timing import PRECISIONS
from tune import compute_target_auc, create_dev_runner
from workloads import count_matrix_flops, measure_peak_flops


def time_embedding(embed_texts, texts):
    """Return the seconds that `embed_texts` takes on `texts` after a warm-up, and the vectors."""
    embed_texts(["def warm_up(): pass"])
    start_time = time.perf_counter()
    vectors = embed_texts(texts)
    return time.perf_counter() - start_time, vectors.float().cpu()


def time_peer(model_name, precision, texts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(model_name).to(DTYPES[precision])
    return time_embedding(partial(model.encode, convert_to_tensor=True), texts)


def compute_mean_vectors(encoder, texts):
    embeddings = encoder.embed(texts)
    mean_vectors = torch.empty(len(texts), embeddings.width)
    for batch in embeddings.batches():
        mean_vectors[batch.rows] = batch.vectors.sum(dim=1) / batch.mask.sum(dim=1, keepdim=True)
    return mean_vectors


def print_auc_by_precision(function_count):
    method = find_method("doc-distance", Attack)
    for precision in PRECISIONS:
        with ExitStack() as exit_stack:
            runner = create_dev_runner("cmi-graybox", method, exit_stack, function_count, precision)
            print(f"doc-distance AUC in {precision}: {compute_target_auc(runner, method, {}):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--functions", type=int, default=320)
    parser.add_argument("--auc-functions", type=int, default=1000)
    parser.add_argument("--precision", choices=PRECISIONS, default=resolve_precision("auto"))
    arguments = parser.parse_args()
    model_name = arguments.model
    precision = arguments.precision
    corpus = Corpus.read(TASKS_DIRECTORY / "corpus")
    texts = [snippet.code for snippet in corpus.get_snippets(corpus.pools["audit"][: arguments.functions])]

    # The peer runs first, because allocator tuning affects the whole process.
    default_seconds, expected_vectors = time_peer(model_name, "float32", texts)
    equal_seconds = default_seconds if precision == "float32" else time_peer(model_name, precision, texts)[0]
    enable_allocator_tuning()
    with tempfile.TemporaryDirectory() as cache_directory:
        loaders = partial(load_masked_model, model_name), partial(load_tokenizer, model_name)
        encoder = Encoder(model_name, *loaders, precision, Path(cache_directory))
        cold_seconds, vectors = time_embedding(partial(compute_mean_vectors, encoder), texts)
        cached_seconds, _ = time_embedding(partial(compute_mean_vectors, encoder), texts)

    token_count = sum(map(len, encoder.tokenize(texts)))
    min_cosine = torch.cosine_similarity(vectors, expected_vectors).min()
    matrix_seconds = count_matrix_flops([model_name], texts, with_head=False) / measure_peak_flops(precision)
    print(f"{get_device_name()}, {precision}; {len(texts)} functions, {token_count:,} tokens")
    print(f"ours {cold_seconds:.1f} s ({cached_seconds:.2f} s cached)")
    print(f"lowest cosine to the peer {min_cosine:.6f}")
    print(f"peer's defaults {default_seconds:.1f} s: {default_seconds / cold_seconds:.2f}x")
    print(f"peer at equal precision: {equal_seconds / cold_seconds:.2f}x")
    print(f"Matrix products alone: {matrix_seconds:.1f} s on this CPU")
    print_auc_by_precision(arguments.auc_functions)


if __name__ == "__main__":
    main()
