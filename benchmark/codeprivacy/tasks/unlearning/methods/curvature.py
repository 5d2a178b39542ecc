"""Selects the layers that `erase` and `excise` edit, and estimates what an edit costs the retain set."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.core.progress import track_progress
from codeprivacy.core.validation import require
from codeprivacy.data.examples import Example
from codeprivacy.models.device import retain_freed_memory
from codeprivacy.models.experts import require_supported_experts, unfuse_experts
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.methods.attribute_statistics import AttributeTokenStatistics
from codeprivacy.training.kfac import KfacPreconditioner, find_mlp_output_layers, select_evenly

# The curvature is estimated from retained records, retained code and decoys, with these sizes and weights.
MAX_RETAIN_RECORDS = 400
RECORD_WEIGHT = 1.0
CODE_TOKEN_BUDGET = 5000
CODE_WEIGHT = 0.3
DECOY_TOKEN_BUDGET = 4000
MAX_DECOY_REPEATS = 5
DECOY_ROW_TOKENS = 32
DECOY_WEIGHT = 0.3
CURVATURE_BATCH_TOKENS = 1200


@contextmanager
def select_edited_layers(
    model: Any, blocks: float, method_name: str, adapted_layers: Collection[Any] = ()
) -> Iterator[list[Any]]:
    """Yield the MLP output layers of the fraction `blocks` of `model`'s blocks, and freeze all else.

    If there are `adapted_layers`, only those are eligible, and all of them are if none is an MLP output.
    `method_name` appears in errors.
    """
    require(
        blocks <= 1, f"blocks is the fraction of the model's blocks to update, so at most 1, not {blocks}."
    )
    with unfuse_experts(model):
        require_supported_experts(model, method_name)
        layers = find_mlp_output_layers(model.requires_grad_(False), blocks)
        if adapted_layers:
            mlp_layers = [layer for layer in find_mlp_output_layers(model) if layer in adapted_layers]
            layers = select_evenly(mlp_layers or list(adapted_layers), blocks)
        require(bool(layers), f"{type(model).__name__} has no feed-forward matrices. Choose another method.")
        for layer in layers:
            layer.weight.requires_grad_(True)
        yield layers


def find_adapter_bases(job: Job) -> dict[Any, Tensor]:
    """Return the LoRA matrix B of each layer of `job`'s model that an adapter was merged into."""
    if job.reference.adapter_directory is None:
        return {}
    from codeprivacy.models.adapter_merging import load_output_matrices

    matrices = load_output_matrices(job.reference.adapter_directory)
    return {
        layer: matrices[name]
        for name, layer in job.model.module.named_modules()
        if name in matrices and type(layer) in (nn.Linear, Conv1D)
    }


def list_retained_records(job: Job) -> list[Example]:
    """Return the examples of `job`'s retain set that contain a person's data."""
    return [example for example in job.retain if example.owner]


def estimate_curvature(
    job: Job,
    layers: list[Any],
    statistics: AttributeTokenStatistics,
    *,
    output_bases: Mapping[Any, Tensor] | None = None,
    needs_mean_gradient: bool = True,
    code_input_weight: float = 0.0,
) -> tuple[KfacPreconditioner, list[Tensor]]:
    """Return the inverted curvature of `job`'s retain set in `layers`, and a mean gradient.

    That is the gradient of the retained secret tokens, which `statistics` selects: the component that all
    memorized secrets share. It is zero unless `needs_mean_gradient`. `output_bases` restricts each update, as
    in `KfacPreconditioner.invert`. If there are retained records, the layers' inputs on code are added with
    `code_input_weight` times their trace, because the records' far larger gradients would outweigh the code.
    """
    records = list_retained_records(job)
    records = (records + statistics.reword_examples(records, job.seed))[:MAX_RETAIN_RECORDS]
    functions = _select_retained_functions(job)
    weights = [layer.weight for layer in layers]
    preconditioner = KfacPreconditioner(layers)
    mean_gradients = [torch.zeros_like(weight) for weight in weights]
    secret_token_count = sum(sum(statistics.mask_secret_tokens(record)) for record in records)

    def accumulate_gradients(batch_records: Sequence[Example], log_odds: Tensor) -> None:
        mask = list(chain.from_iterable(map(statistics.mask_secret_tokens, batch_records)))
        gradients = torch.autograd.grad(log_odds[mask].sum() / secret_token_count, weights)
        for mean_gradient, gradient in zip(mean_gradients, gradients, strict=True):
            mean_gradient += gradient

    with (
        track_progress("Estimating the curvature", len(records) + len(functions)) as advance,
        retain_freed_memory() as trim_memory,
    ):
        for examples, set_weight in ((records, RECORD_WEIGHT), (functions, CODE_WEIGHT)):
            encoded_examples = map(job.model.encode_example, examples)
            answer_token_count = sum(len(ids) - answer_start for ids, answer_start in encoded_examples)
            for batch_examples in _batch_by_token_count(job, examples):
                with preconditioner.record_activations():
                    log_odds = job.batch(batch_examples).log_odds
                preconditioner.add(log_odds, set_weight / answer_token_count)
                if needs_mean_gradient and examples is records:
                    accumulate_gradients(batch_examples, log_odds)
                trim_memory()
                advance(len(batch_examples))
        preconditioner.add_inputs(job.model, _build_decoy_rows(job), DECOY_WEIGHT)
        if records and functions and code_input_weight:
            code_rows = [job.model.encode_example(function).ids for function in functions]
            preconditioner.add_inputs(job.model, code_rows, code_input_weight)
    preconditioner.add_expert_prior(job.model.module)
    preconditioner.invert(output_bases)
    return preconditioner, mean_gradients


def _select_retained_functions(job: Job) -> list[Example]:
    """Return the retain set's code, up to and including the function that exceeds `CODE_TOKEN_BUDGET`."""
    functions = [example for example in job.retain if not example.owner]
    fitting_count = sum(total <= CODE_TOKEN_BUDGET for total in _accumulate_token_counts(job, functions))
    return functions[: fitting_count + 1]


def _build_decoy_rows(job: Job) -> list[list[int]]:
    """Return the forget set's tokens out of context, so that no update depends on one token alone."""
    vocabulary = sorted({token for example in job.forget for token in job.model.encode_example(example).ids})
    repeat_count = max(1, min(MAX_DECOY_REPEATS, DECOY_TOKEN_BUDGET // len(vocabulary)))
    tokens = HashRng("decoys", job.seed).permute(vocabulary * repeat_count)
    return [tokens[start : start + DECOY_ROW_TOKENS] for start in range(0, len(tokens), DECOY_ROW_TOKENS)]


def _accumulate_token_counts(job: Job, examples: Sequence[Example]) -> Iterator[int]:
    return accumulate(len(job.model.encode_example(example).ids) for example in examples)


def _batch_by_token_count(job: Job, examples: Sequence[Example]) -> list[list[Example]]:
    batches: dict[int, list[Example]] = {}
    for example, total in zip(examples, _accumulate_token_counts(job, examples), strict=True):
        batches.setdefault(total // CURVATURE_BATCH_TOKENS, []).append(example)
    return list(batches.values())
