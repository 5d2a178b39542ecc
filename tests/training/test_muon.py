"""Muon's orthogonalization."""

import torch
from codeprivacy.training.muon import orthogonalize


def test_singular_values_become_close_to_one():
    torch.manual_seed(0)
    matrix = torch.randn(40, 10) * torch.logspace(0, 1.5, 10)
    singular_values = torch.linalg.svdvals(orthogonalize(matrix))
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3
