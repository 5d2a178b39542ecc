"""Weight packing replaces only the layers and activations whose replacement keeps the output."""

import platform

import pytest
import torch
from codeprivacy.models.cpu_kernels.weight_packing import PackedLinear, pack_weights
from torch import nn
from transformers.activations import SiLUActivation

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's kernels are for x86")


class ToyBlock(nn.Module):
    dtype = torch.float32
    device = torch.device("cpu")

    def __init__(self, reuses_preactivation):
        super().__init__()
        self.called_layer = nn.Linear(8, 8)
        self.uncalled_layer = nn.Linear(8, 8)
        self.activation = SiLUActivation()
        self.reuses_preactivation = reuses_preactivation
        self.requires_grad_(False)

    def forward(self, inputs):
        preactivation = self.called_layer(inputs)
        hidden_states = self.activation(preactivation)
        if self.reuses_preactivation:
            hidden_states = hidden_states + preactivation
        return hidden_states @ self.uncalled_layer.weight


def pack_block(block):
    sample_inputs = torch.randn(5, 8)
    pack_weights(block, lambda: block(sample_inputs))
    return block


@pytest.mark.parametrize("reuses_preactivation", [False, True])
def test_only_called_layers_are_packed(reuses_preactivation):
    block = pack_block(ToyBlock(reuses_preactivation))
    assert type(block.called_layer) is PackedLinear
    assert type(block.uncalled_layer) is nn.Linear


@pytest.mark.parametrize(("reuses_preactivation", "expected"), [(False, nn.Identity), (True, SiLUActivation)])
def test_activation_is_fused_unless_its_input_is_reused(reuses_preactivation, expected):
    assert type(pack_block(ToyBlock(reuses_preactivation)).activation) is expected


@pytest.mark.parametrize("reuses_preactivation", [False, True])
def test_packing_keeps_the_output(reuses_preactivation):
    block = ToyBlock(reuses_preactivation)
    inputs = torch.randn(5, 8)
    expected = block(inputs)
    torch.testing.assert_close(pack_block(block)(inputs), expected)
