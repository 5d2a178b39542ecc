"""`precision="auto"` uses bfloat16 only for models on which it reproduces float32."""

import pytest
import torch
import transformers
from codeprivacy import BenchError, Generator, audit
from codeprivacy.models import precision_probe
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.precision import select_precision, select_scoring_precisions


@pytest.fixture(autouse=True)
def native_bfloat16(monkeypatch):
    """Make `auto` consider bfloat16 on any CPU."""
    monkeypatch.setattr("codeprivacy.models.precision.resolve_precision", resolve_to_bfloat16)


def resolve_to_bfloat16(precision):
    return "bfloat16" if precision == "auto" else precision


def save_variant(source, directory, modify):
    model = transformers.AutoModelForCausalLM.from_pretrained(source.directory)
    with torch.no_grad():
        modify(model)
    source.save_derived_model(model, directory)
    return Checkpoint.find(str(directory))


@pytest.fixture(scope="module")
def stable_model(tiny):
    return Checkpoint.find(str(tiny("gpt_neox", initializer_range=0.05)))


@pytest.fixture(scope="module")
def offset_model(stable_model, tmp_path_factory):
    """Like pythia-160m, its logits are near 800, where bfloat16 values are 4 apart."""

    def offset_logits(model):
        model.gpt_neox.final_layer_norm.weight[0] = 0
        model.gpt_neox.final_layer_norm.bias[0] = 1
        model.get_output_embeddings().weight[:, 0] = 800
        model.get_output_embeddings().weight[:, 1:] *= 8

    return save_variant(stable_model, tmp_path_factory.mktemp("offset") / "model", offset_logits)


def limit_memory_to_bfloat16(monkeypatch, checkpoint):
    float32_bytes = (checkpoint.directory / "model.safetensors").stat().st_size
    monkeypatch.setattr(precision_probe, "get_total_memory", lambda: float32_bytes * 3 // 4)


def test_auto_keeps_bfloat16_for_a_stable_model(stable_model):
    assert Generator(stable_model).precision == "bfloat16"


def test_auto_falls_back_to_float32_for_large_logits(offset_model):
    assert Generator(offset_model).precision == "float32"


def test_explicit_precision_is_obeyed(offset_model):
    assert Generator(offset_model, precision="bfloat16").precision == "bfloat16"


def test_cached_selection_loads_no_weights(offset_model, monkeypatch):
    select_precision("auto", offset_model)
    monkeypatch.delattr(Checkpoint, "load")
    assert select_precision("auto", offset_model) == "float32"


def test_nearly_identical_target_and_reference_both_use_float32(stable_model, tmp_path):
    def perturb_head(model):
        weight = model.get_output_embeddings().weight
        weight += 1e-4 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))

    models = {
        "target": save_variant(stable_model, tmp_path / "tuned", perturb_head),
        "reference": stable_model,
    }
    assert select_scoring_precisions("auto", models) == {"target": "float32", "reference": "float32"}


def test_stable_model_too_large_for_float32_uses_bfloat16(stable_model, empty_cache, monkeypatch):
    limit_memory_to_bfloat16(monkeypatch, stable_model)
    assert select_precision("auto", stable_model) == "bfloat16"


def test_distorted_model_too_large_for_float32_is_refused(offset_model, empty_cache, monkeypatch):
    limit_memory_to_bfloat16(monkeypatch, offset_model)
    with pytest.raises(BenchError, match=r"do not fit.*\n.*--precision bfloat16"):
        select_precision("auto", offset_model)


def test_audit_records_the_precision_in_use(offset_model, stable_model, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "totals.py").write_text(
        "def sum_prices(orders, discount):\n"
        "    total = 0\n"
        "    for order in orders:\n"
        "        if order.quantity > 0 and not order.cancelled:\n"
        "            total += order.price * order.quantity\n"
        "    return round(total * (1 - discount), 2)\n"
    )
    result = audit(tmp_path / "code", offset_model.directory, control=stable_model.directory)
    assert result.environment["precision"] == "float32"
