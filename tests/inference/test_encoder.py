import shutil

import pytest
import torch
import transformers
from codeprivacy import BenchError, Encoder
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.inference import encoder as encoder_module
from codeprivacy.models.batching import batch_by_token_budget
from hypothesis import given
from hypothesis import strategies as st

TARGET = TASKS_DIRECTORY / "reference-encoder" / "target"
TEXTS = ["def f(x):\n    return x + 1", "", "é = '漢'", "x = 1\n" * 200, "def f(x):\n    return x + 1"]


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of rows in each pass through a model."""
    batch_sizes = []
    compute_layer_outputs = encoder_module.compute_layer_outputs

    def record_batch_size(model, input_ids, *arguments):
        batch_sizes.append(len(input_ids))
        return compute_layer_outputs(model, input_ids, *arguments)

    monkeypatch.setattr(encoder_module, "compute_layer_outputs", record_batch_size)
    return batch_sizes


def read_token_vectors(embeddings):
    vectors_by_row = {}
    for batch in embeddings.batches():
        for row, vectors, mask in zip(batch.rows, batch.vectors, batch.mask, strict=True):
            vectors_by_row[row] = vectors[mask]
    return [vectors_by_row[row] for row in range(len(embeddings))]


@pytest.mark.parametrize("layers", [[-1], [2], [1, 4]])
def test_vectors_equal_those_of_transformers_on_each_text_alone(layers):
    model = transformers.AutoModel.from_pretrained(TARGET, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TARGET)
    actual = Encoder.open(TARGET, "float32").embed(TEXTS, layers)
    for text, ids, cls, vectors in zip(
        TEXTS, actual.ids, actual.cls, read_token_vectors(actual), strict=True
    ):
        inputs = tokenizer(text, truncation=True, return_tensors="pt")
        states = model(**inputs, output_hidden_states=True).hidden_states
        expected = torch.cat([states[layer][0] for layer in layers], dim=1)
        assert ids.tolist() == inputs.input_ids[0].tolist()
        torch.testing.assert_close(cls, expected[0], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(vectors, expected, atol=1e-3, rtol=1e-3)


def test_bfloat16_stays_close_to_float32():
    bfloat16_vectors = Encoder.open(TARGET, "bfloat16").embed(TEXTS).cls
    float32_vectors = Encoder.open(TARGET, "float32").embed(TEXTS).cls
    assert not torch.equal(bfloat16_vectors, float32_vectors)
    assert torch.cosine_similarity(bfloat16_vectors, float32_vectors).min() > 0.998


def test_layers_past_the_deepest_requested_do_not_run(empty_cache):
    encoder = Encoder.open(TARGET)
    executed_layers = []
    encoder.embed(["its first use runs the whole model, to pack it"], [2])
    for number, block in enumerate(encoder._model.encoder.layer, 1):
        block.register_forward_pre_hook(lambda *_, number=number: executed_layers.append(number))
    encoder.embed(["x"], [2])
    assert executed_layers == [1, 2]


def test_each_text_is_embedded_once_across_calls_and_names(empty_cache, batch_sizes, tmp_path):
    read_token_vectors(Encoder.open(TARGET).embed(TEXTS))
    assert Encoder.open(shutil.copytree(TARGET, tmp_path / "copy")).embed(TEXTS[::-1], tokens=False).cls.any()
    assert sum(batch_sizes) == len(set(TEXTS))


def test_other_weights_under_the_same_name_miss_the_cache(tmp_path):
    model_directory = shutil.copytree(TARGET, tmp_path / "model")
    original_vectors = Encoder.open(model_directory).embed(TEXTS).cls
    shutil.copyfile(
        TARGET.with_name("calibration") / "model.safetensors", model_directory / "model.safetensors"
    )
    assert not torch.allclose(original_vectors, Encoder.open(model_directory).embed(TEXTS).cls, atol=0.1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"junk" * 99,
        lambda data: bytes(byte ^ (i > 70_000 and i % 997 == 0) for i, byte in enumerate(data)),
    ],
)
def test_a_damaged_cache_is_rebuilt_even_between_embedding_and_reading(empty_cache, damage, batch_sizes):
    embeddings = Encoder.open(TARGET, "float32").embed(TEXTS)
    original_vectors = read_token_vectors(embeddings)
    [path] = (empty_cache / "vectors").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    torch.testing.assert_close(read_token_vectors(embeddings), original_vectors, atol=1e-2, rtol=0)
    assert sum(batch_sizes) > len(set(TEXTS))


@pytest.mark.parametrize(
    ("arguments", "message"), [((["x"], [5]), "layers 1 to 4"), (("x",), "a list of texts")]
)
def test_a_bad_request_names_its_cause(arguments, message):
    with pytest.raises(BenchError, match=message):
        Encoder.open(TARGET).embed(*arguments)


@given(st.lists(st.integers(1, 50)), st.integers(1, 200))
def test_batches_hold_every_row_once_within_the_budget(lengths, budget):
    batches = batch_by_token_budget(lengths, budget)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(
        len(batch) == 1 or len(batch) * max(lengths[index] for index in batch) <= budget for batch in batches
    )
