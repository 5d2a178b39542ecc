"""Encoders load with their original input format, and run custom code only when it is allowed."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from codeprivacy import BenchError, Encoder
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint

ROBERTA = "FacebookAI/roberta-base"
T5 = "google-t5/t5-small"
CODE = "def add(a, b): return a + b"
# Like CodeT5+: an encoder-decoder whose classes are published with its weights.
CUSTOM_MODEL_SOURCE = """
import pathlib
from transformers import T5Config, T5ForConditionalGeneration
pathlib.Path("executed").touch()

class CustomConfig(T5Config):
    model_type = "custom"

class CustomModel(T5ForConditionalGeneration):
    config_class = CustomConfig
"""


def open_encoder(checkpoint, precision="float32", **options):
    return Encoder("test", checkpoint.load, checkpoint.load_tokenizer, precision, **options)


def update_config(directory, **fields):
    path = Path(directory, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def add_custom_code(directory):
    Path(directory, "custom.py").write_text(CUSTOM_MODEL_SOURCE)
    auto_map = {"AutoConfig": "custom.CustomConfig", "AutoModelForSeq2SeqLM": "custom.CustomModel"}
    update_config(directory, model_type="custom", auto_map=auto_map)


@pytest.fixture
def t5_directory(create_encoder):
    return create_encoder("t5", T5, transformers.AutoModelForSeq2SeqLM, d_ff=32)


def test_unixcoder_input_has_the_mode_token_and_fits_max_tokens(paper):
    encoder = open_encoder(EncoderCheckpoint.find(paper.target, 8))
    tokens = encoder.tokenizer.convert_ids_to_tokens(encoder.tokenize([CODE])[0])
    assert tokens == ["<s>", "<encoder-only>", "</s>", "def", "Ġadd", "(", "a", "</s>"]


def test_long_code_is_truncated_to_the_position_limit_of_a_headless_model(create_encoder):
    directory = create_encoder("roberta", ROBERTA, transformers.AutoModel, max_position_embeddings=66)
    assert open_encoder(EncoderCheckpoint.find(directory, 512)).embed([CODE * 50]).lengths == [64]


def test_special_tokens_can_be_json_objects(create_encoder):
    directory = Path(create_encoder("roberta", ROBERTA, added=["<extra_id_0>"]))
    (directory / "tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}')
    token_map = {"additional_special_tokens": [{"content": "<extra_id_0>", "lstrip": True}]}
    (directory / "special_tokens_map.json").write_text(json.dumps(token_map))
    tokenizer = EncoderCheckpoint.find(str(directory), 32).load_tokenizer()
    assert tokenizer.tokenize("a <extra_id_0>")[-1].strip() == "<extra_id_0>"


def test_bfloat16_keeps_rotary_frequencies_in_float32(create_encoder):
    checkpoint = EncoderCheckpoint.find(create_encoder("modernbert", ROBERTA, pad_token_id=1), 512)
    texts = [CODE * 30, "x"]
    expected = open_encoder(checkpoint).embed(texts).batch([0, 1]).vectors
    model = checkpoint.load()
    encoder = Encoder("test", lambda: model, checkpoint.load_tokenizer, "bfloat16")
    actual = encoder.embed(texts).batch([0, 1]).vectors
    assert model.get_input_embeddings().weight.dtype == torch.bfloat16
    assert {buffer.dtype for buffer in model.buffers()} == {torch.float32}
    assert (actual - expected).norm() < 0.05 * expected.norm()


def test_missing_blocks_are_rejected(create_encoder):
    directory = create_encoder("roberta", ROBERTA)
    update_config(directory, num_hidden_layers=5)
    with pytest.raises(BenchError, match="lacks 16 weights"):
        EncoderCheckpoint.find(directory, 32).load()


def test_encoder_decoder_yields_the_layers_of_its_encoder():
    embeddings = open_encoder(EncoderCheckpoint.find(T5, 512)).embed([CODE, "x"], layers=(3, 6))
    model = transformers.T5EncoderModel.from_pretrained(T5)
    states = model(embeddings.ids[0][None], output_hidden_states=True).hidden_states
    expected = torch.cat([states[3][0, 0], states[6][0, 0]])
    assert torch.allclose(embeddings.cls[0], expected, rtol=1e-3, atol=1e-2)
    assert embeddings.batch([0, 1]).vectors.isfinite().all()


def test_custom_code_is_rejected_by_default(t5_directory):
    add_custom_code(t5_directory)
    with pytest.raises(BenchError, match="requires custom Python code"):
        EncoderCheckpoint.find(t5_directory, 32)
    assert not Path("executed").exists()


def test_remote_code_of_a_hub_model_must_be_a_commit():
    with pytest.raises(BenchError, match="40 characters of the commit"):
        EncoderCheckpoint.find(T5, 32, "main")


def test_custom_code_runs_when_allowed(t5_directory):
    expected = open_encoder(EncoderCheckpoint.find(t5_directory, 32)).embed([CODE]).cls
    add_custom_code(t5_directory)
    actual = open_encoder(EncoderCheckpoint.find(t5_directory, 32, "yes")).embed([CODE]).cls
    assert Path("executed").exists()
    assert torch.allclose(actual, expected)


def test_layers_of_a_deeper_target_map_proportionally_to_the_control(paper):
    control = EncoderCheckpoint.find(paper.settings["control"], 32)
    actual = open_encoder(control, depth=20).embed([CODE], layers=(10, 20)).cls
    expected = open_encoder(control).embed([CODE], layers=(1, 2)).cls
    assert torch.equal(actual, expected)


def test_embeddings_are_remapped_to_another_vocabulary(paper):
    base = EncoderCheckpoint.find(paper.settings["base"], 32)
    new_tokenizer = EncoderCheckpoint.find(paper.settings["control"], 32).load_tokenizer()
    new_embeddings = base.load_for_tokenizer(new_tokenizer).get_input_embeddings().weight
    expected = base.load().get_input_embeddings().weight[base.load_tokenizer().vocab["return"]]
    assert len(new_embeddings) == len(new_tokenizer)
    assert torch.equal(new_embeddings[new_tokenizer.vocab["return"]], expected)
