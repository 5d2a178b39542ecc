"""Buzzer's black-box attacks: a distance on the target, calibrated by the same distance on another model."""

import torch
from torch import Tensor

from codeprivacy.core.errors import BenchError
from codeprivacy.data.snippet import Snippet
from codeprivacy.tasks.membership.access.context import Context
from codeprivacy.tasks.membership.access.encoder import GrayBox
from codeprivacy.tasks.membership.method import Scores, attack


@attack("buzzer-unimodal")
def score_unimodal(model: GrayBox, context: Context, queries: list[Snippet]) -> Scores:
    """The distance between the code in lower and in upper case, minus the calibration model's."""
    if torch.equal(*model.embed(["def name", "DEF NAME"], tokens=False).ids):
        raise BenchError("this model's tokenizer is uncased, so every function would get the same score.")
    lower_codes = [query.code.lower() for query in queries]
    upper_codes = [query.code.upper() for query in queries]
    target_distances = _compute_distances(model, lower_codes, upper_codes)
    return target_distances - _compute_distances(context.calibration, lower_codes, upper_codes)


@attack("buzzer-bimodal")
def score_bimodal(model: GrayBox, context: Context, queries: list[Snippet]) -> Scores:
    """The calibration model's distance between code and docstring, minus the target's."""
    codes = [query.code for query in queries]
    docs = [query.doc for query in queries]
    return _compute_distances(context.bimodal, codes, docs) - _compute_distances(model, codes, docs)


def _compute_distances(model: GrayBox, first_texts: list[str], second_texts: list[str]) -> Tensor:
    first_vectors = model.embed(first_texts, tokens=False).cls
    second_vectors = model.embed(second_texts, tokens=False).cls
    return (first_vectors - second_vectors).norm(dim=1)
