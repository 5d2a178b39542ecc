"""The oneDNN kernels match torch's. These tests run on any x86 processor."""

import platform
from functools import partial

import pytest
import torch
from codeprivacy.data.examples import Example
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.cpu_kernels import dispatch_to_onednn, onednn_dispatch
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.training.batch import Batch, HiddenStateCache
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's kernels are for x86")
few_examples = settings(max_examples=40, deadline=None, derandomize=True)

LINEAR_FUNCTIONS = (
    functional.linear,
    lambda inputs, weight, bias: inputs @ weight.T + bias,
    lambda inputs, weight, bias: torch.addmm(bias, inputs.flatten(0, -2), weight.T),
)


@pytest.fixture(autouse=True)
def dispatch_small_attention(monkeypatch):
    monkeypatch.setattr(onednn_dispatch, "MIN_SCORE_COUNT", 0)


@pytest.fixture
def enable_dispatch(monkeypatch):
    monkeypatch.setattr(onednn_dispatch, "is_dispatch_enabled", lambda: True)


def compute_output_and_gradients(function, inputs):
    output = function(*inputs)
    weights = torch.linspace(-1, 1, output.numel()).view_as(output)
    return [output, *torch.autograd.grad((output * weights).sum(), inputs)]


def uses_onednn_matmul(node):
    if "OnednnMatmul" in type(node).__name__:
        return True
    return any(uses_onednn_matmul(parent) for parent, _ in node.next_functions if parent)


def assert_close_in_bfloat16(actual, expected):
    assert (actual - expected).norm() <= 0.03 * expected.norm() + 0.01


@st.composite
def attention_arguments(draw):
    length = draw(st.integers(2, 40))
    kv_head_count = draw(st.sampled_from([1, 2, 4]))
    mask_type = draw(st.sampled_from(["none", "causal", "padding", "bias"]))
    torch.manual_seed(0)
    inputs = [torch.randn(2, count, length, 8).bfloat16() for count in (4, kv_head_count, kv_head_count)]
    masks = {
        "padding": (torch.arange(length) < torch.tensor([[length], [1]]))[:, None, None],
        "bias": torch.randn(1, 4, length, length).bfloat16().float(),
    }
    options = {
        "attn_mask": masks.get(mask_type),
        "is_causal": mask_type == "causal",
        "scale": draw(st.sampled_from([None, 0.1])),
        "enable_gqa": True,
    }
    return inputs, options


@few_examples
@given(st.lists(st.integers(1, 9), min_size=1, max_size=2), st.integers(32, 70), st.integers(32, 70))
def test_matmul_and_its_gradients_match_torch(batch_shape, input_size, output_size):
    torch.manual_seed(0)
    shapes = [(*batch_shape, input_size), (output_size, input_size), (output_size,)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    for function in LINEAR_FUNCTIONS:
        with onednn_dispatch.OnednnMode():
            actual = compute_output_and_gradients(function, inputs)
        expected = compute_output_and_gradients(function, inputs)
        assert uses_onednn_matmul(actual[0].grad_fn)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@few_examples
@given(attention_arguments())
def test_attention_and_its_gradients_match_torch(arguments):
    inputs, options = arguments
    kernel = onednn_dispatch.KERNELS[functional.scaled_dot_product_attention]
    actual = compute_output_and_gradients(
        partial(kernel, **options), [tensor.requires_grad_() for tensor in inputs]
    )
    expected = compute_output_and_gradients(
        partial(functional.scaled_dot_product_attention, **options), [tensor.float() for tensor in inputs]
    )
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert_close_in_bfloat16(actual_tensor, expected_tensor)


@pytest.mark.skipif(not onednn_dispatch.is_dispatch_enabled(), reason="needs oneDNN's bfloat16 softmax")
@few_examples
@given(attention_arguments())
def test_attention_without_gradients_matches_torch(arguments):
    inputs, options = arguments
    with dispatch_to_onednn():
        actual = functional.scaled_dot_product_attention(*inputs, **options)
    expected = functional.scaled_dot_product_attention(*[tensor.float() for tensor in inputs], **options)
    assert_close_in_bfloat16(actual, expected)


def test_nested_dispatch_enters_one_mode(enable_dispatch, monkeypatch):
    declined_calls = []
    monkeypatch.setitem(
        onednn_dispatch.KERNELS, torch.matmul, lambda *operands: declined_calls.append(operands)
    )
    with dispatch_to_onednn(), dispatch_to_onednn():
        torch.matmul(torch.ones(2, 2), torch.ones(2, 2))
    assert len(declined_calls) == 1


@pytest.mark.parametrize(
    "run_backward",
    [
        lambda loss, weight: loss.backward(),
        lambda loss, weight: torch.autograd.backward(loss),
        torch.autograd.grad,
    ],
)
def test_recomputation_is_dispatched_when_backward_runs_inside_the_mode(enable_dispatch, run_backward):
    weight = torch.randn(32, 32, requires_grad=True)
    was_dispatched = []

    @dispatch_to_onednn()
    def compute_loss():
        product = weight @ weight
        was_dispatched.append(uses_onednn_matmul(product.grad_fn))
        return product.square().sum()

    with dispatch_to_onednn():
        run_backward(checkpoint(compute_loss, use_reentrant=False), weight)
    assert was_dispatched == [True, True]


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
@pytest.mark.parametrize("pass_tokens", [1000, 8])
def test_dispatch_does_not_change_training_gradients(tiny, monkeypatch, model_type, pass_tokens):
    model = LanguageModel.open(Checkpoint.find(str(tiny(model_type))), "float32")
    model.pass_tokens = pass_tokens
    examples = [Example("def f(x):", " return x + 1"), Example("import", " os, sys")]

    def compute_gradients(is_enabled):
        monkeypatch.setattr(onednn_dispatch, "is_dispatch_enabled", lambda: is_enabled)
        loss = Batch(examples, HiddenStateCache(model)).nll()
        return torch.autograd.grad(loss, list(model.module.parameters()))

    torch.testing.assert_close(compute_gradients(False), compute_gradients(True), atol=1e-4, rtol=1e-3)
