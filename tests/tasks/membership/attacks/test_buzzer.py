import pytest
import torch
from codeprivacy import run
from codeprivacy.tasks.membership.attacks.buzzer_classifier import HEAD_COUNT, InferenceModel
from codeprivacy.tasks.membership.attacks.distillation import LOSS_FUNCTIONS


@pytest.mark.parametrize(("name", "expected"), [("mse", 8.5), ("cos", 0.6), ("nst", 0.25), ("pkd", 0.4)])
def test_distillation_loss_matches_a_worked_example_with_padding(name, expected):
    shadow = torch.tensor([[[3.0, 4.0], [4.0, 0.0], [9.0, -9.0]]])
    target = torch.tensor([[[0.0, 1.0], [0.0, 0.0], [1.0, 1.0]]])
    mask = torch.tensor([[True, True, False]])
    # mse: (9 + 9 + 16 + 0) / 4. cos: 1 - (0.8 + 0) / 2. pkd: 0.6^2 + 0.2^2.
    # nst: neurons (0.6, 0.8), (1, 0) against (0, 0), (1, 0); the Gram matrices differ by v v' / 2, |v| = 1.
    assert LOSS_FUNCTIONS[name](shadow, target, mask).item() == pytest.approx(expected)


def test_inference_model_equals_torch_self_attention_at_the_first_position():
    torch.manual_seed(0)
    model = InferenceModel(16)
    attention = torch.nn.MultiheadAttention(16, HEAD_COUNT, batch_first=True)
    torch.nn.init.normal_(model.head.weight)
    attention.in_proj_weight.data = torch.cat([model.query.weight, model.key.weight, model.value.weight])
    attention.in_proj_bias.data = torch.cat([model.query.bias, torch.randn(16), model.value.bias])
    attention.out_proj = model.output
    vectors = torch.randn(3, 5, 16)
    mask = torch.arange(5) < torch.tensor([[5], [3], [1]])
    attended, _ = attention(vectors, vectors, vectors, key_padding_mask=~mask)
    expected = model.head(vectors + attended)[:, 0, 0]
    torch.testing.assert_close(model(vectors, mask), expected)


def test_each_distillation_loss_and_stacker_changes_the_scores(small):
    variants = [{"loss": loss} for loss in ("mse", "cos", "nst", "pkd")]
    variants += [{"stacker": "logistic"}, {"with_direct": "True"}]
    distinct_scores = set()
    for settings in variants:
        [result] = run(small / "graybox", ["buzzer-ensemble"], settings=settings, limit=20)
        distinct_scores.add(tuple(result.examples["score"]))
    assert len(distinct_scores) == len(variants)
