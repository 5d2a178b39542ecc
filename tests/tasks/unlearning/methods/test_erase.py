"""`erase` on a model whose secrets are in an adapter."""

import pytest
import torch
from codeprivacy import run
from codeprivacy.models.checkpoints import Checkpoint


@pytest.fixture(scope="module")
def save_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("erased")


@pytest.fixture(scope="module")
def erased(small_coder, save_directory):
    # With one editable layer, this model can't erase and hold its code as tightly as a strength of 1 asks.
    settings = {"save": str(save_directory), "strength": 2}
    [result] = run(small_coder / "forget", ["erase"], settings=settings, out=None)
    return result


def test_no_probe_recovers_an_erased_secret(erased):
    assert erased.metrics["worst_leak_rate"].value == 0


@pytest.mark.usefixtures("erased")
def test_the_erased_model_differs_from_its_base_by_the_rank_of_the_adapter(small_base, save_directory):
    base_matrix, erased_matrix = (
        Checkpoint.find(str(directory)).load(torch.float32).model.layers[1].mlp.down_proj.weight
        for directory in (small_base, save_directory / "erase-seed-0")
    )
    assert torch.linalg.matrix_rank(erased_matrix - base_matrix, rtol=1e-5) == 32
