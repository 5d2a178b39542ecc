"""Architectures and checkpoint formats, on random models with a byte vocabulary."""

import json
import os
from types import SimpleNamespace

import pytest
import torch
import transformers
from codeprivacy.core.errors import BenchError
from codeprivacy.data.examples import Example
from codeprivacy.inference.engines.transformers_engine import TransformersEngine
from codeprivacy.inference.gradient_norms import iter_gradient_norms
from codeprivacy.inference.sequences import Prompt, Sampling, SequenceState
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.models.experts import unfuse_experts
from codeprivacy.models.language_model import LanguageModel, ReferenceModel
from codeprivacy.models.loading import load_masked_model, load_tokenizer
from codeprivacy.models.tokenization import PromptTokenizer
from codeprivacy.tasks.unlearning.evaluation.weight_attacks import quantize_weights, relearn_examples
from codeprivacy.tasks.unlearning.job import Job
from codeprivacy.tasks.unlearning.methods.erase import erase
from codeprivacy.tasks.unlearning.methods.excise import excise
from codeprivacy.tasks.unlearning.training_data import ValidationData
from codeprivacy.training.batch import score_examples
from codeprivacy.training.memory_estimate import MemoryEstimate
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

TEXT_CONFIG = {
    "vocab_size": 259,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 8,
    "intermediate_size": 64,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
VISION_CONFIG = {"hidden_size": 32, "intermediate_size": 32}
ROUTING_CONFIG = {"num_local_experts": 4, "num_experts_per_tok": 2}
EXPERT_CONFIGS = {
    "mixtral": TEXT_CONFIG | ROUTING_CONFIG,
    "granitemoe": TEXT_CONFIG | ROUTING_CONFIG | {"logits_scaling": 4.0},
    "gpt_oss": TEXT_CONFIG | ROUTING_CONFIG,
    "qwen2_moe": TEXT_CONFIG
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 48,
        "shared_expert_intermediate_size": 48,
    },
    "deepseek_v3": TEXT_CONFIG
    | {
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 48,
        "first_k_dense_replace": 1,
    }
    | {"n_group": 1, "topk_group": 1, "q_lora_rank": 16, "kv_lora_rank": 16}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16},
}
MULTIMODAL_CONFIGS = {
    "mistral3": {
        "text_config": TEXT_CONFIG | {"model_type": "mistral"},
        "vision_config": VISION_CONFIG
        | {"model_type": "pixtral", "num_hidden_layers": 2, "num_attention_heads": 4},
        "image_token_index": 258,
    },
    "qwen3_5": {
        "text_config": TEXT_CONFIG
        | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
        | {
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
        "vision_config": VISION_CONFIG | {"depth": 1, "num_heads": 4, "out_hidden_size": 32},
    },
}
CONFIGS = (
    EXPERT_CONFIGS
    | MULTIMODAL_CONFIGS
    | {
        "gemma2": TEXT_CONFIG | {"final_logit_softcapping": 2.0},
        "granite": TEXT_CONFIG | {"logits_scaling": 4.0},
        "cohere": TEXT_CONFIG | {"logit_scale": 0.25},
    }
)
EXAMPLE = Example("name = ", "Ada Byron")
TOKEN_IDS = torch.tensor([[10, 21, 32, 43, 54, 65]])


def create_tokenizer():
    tokens = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def save_model(directory, model_type):
    """Save a random `model_type` to `directory`, and return it with its checkpoint."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, **json.loads(json.dumps(CONFIGS.get(model_type, TEXT_CONFIG)))
    )
    model_class = transformers.AutoModelForCausalLM
    if model_type in MULTIMODAL_CONFIGS:
        model_class = transformers.AutoModelForImageTextToText
    elif model_type == "roberta":
        model_class = transformers.AutoModelForMaskedLM
    hf_model = model_class.from_config(config).eval()
    hf_model.save_pretrained(directory)
    create_tokenizer().save_pretrained(directory)
    return hf_model, Checkpoint.find(str(directory))


def copy_weights(hf_model):
    return {name: weight.detach().clone() for name, weight in hf_model.named_parameters()}


def list_changed_weights(hf_model, original):
    return {name for name, weight in hf_model.named_parameters() if not weight.equal(original[name])}


@pytest.mark.parametrize("model_type", CONFIGS)
def test_scores_equal_the_forward_pass(tmp_path, model_type):
    hf_model, checkpoint = save_model(tmp_path, model_type)
    model = LanguageModel.open(checkpoint, "float32")
    token_ids, start = model.encode_example(EXAMPLE)
    logits = hf_model(torch.tensor([token_ids])).logits[0, start - 1 : -1]
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(token_ids[start:]), reduction="sum")
    assert score_examples(model, [EXAMPLE])[0].nll == pytest.approx(expected.item(), rel=1e-4)


def test_reference_logits_are_soft_capped(tmp_path):
    hf_model, checkpoint = save_model(tmp_path, "gemma2")
    reference = ReferenceModel(LanguageModel.open(checkpoint, "float32"), None, None)
    logits = reference.compute_logits(reference.compute_hidden_states(TOKEN_IDS.tolist())[0]).cpu()
    assert torch.allclose(logits, hf_model(TOKEN_IDS).logits[0], atol=1e-2)


@pytest.mark.parametrize("model_type", ["cohere", "mistral3", "gpt_oss", "qwen2_moe"])
def test_gradient_norms_equal_autograd(tmp_path, model_type):
    hf_model, checkpoint = save_model(tmp_path, model_type)
    torch.nn.functional.cross_entropy(hf_model(TOKEN_IDS).logits[0, :-1], TOKEN_IDS[0, 1:]).backward()
    suffixes = ("proj.weight", "_proj", "shared_expert_gate.weight")
    gradients = [weight.grad for name, weight in hf_model.named_parameters() if name.endswith(suffixes)]
    expected = torch.cat([gradient.ravel() for gradient in gradients if gradient is not None]).norm()
    (norms,) = iter_gradient_norms(
        checkpoint.load(torch.float32), [TOKEN_IDS[0].tolist(), [5, 6, 7, 8, 9, 10]]
    )
    assert norms[0] == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("model_type", EXPERT_CONFIGS)
def test_unfused_experts_compute_the_same_logits(tmp_path, model_type):
    hf_model, _ = save_model(tmp_path, model_type)
    expected = hf_model(TOKEN_IDS).logits
    with unfuse_experts(hf_model) as has_experts:
        assert has_experts
        assert torch.allclose(hf_model(TOKEN_IDS).logits, expected, atol=1e-4)


@pytest.mark.parametrize("model_type", EXPERT_CONFIGS)
def test_quantization_leaves_16_values_per_group_of_expert_inputs(tmp_path, model_type):
    hf_model, _ = save_model(tmp_path, model_type)
    quantize_weights(hf_model)
    tensors = [weight for weight in hf_model.parameters() if weight.dim() == 3]
    assert tensors
    for tensor in tensors:
        matrices = tensor.mT if model_type == "gpt_oss" else tensor
        assert max(len(row.unique()) for row in matrices.flatten(0, 1)[:, :32]) <= 16


@pytest.mark.parametrize("model_type", EXPERT_CONFIGS)
def test_lora_trains_the_experts(tmp_path, model_type):
    model = LanguageModel.open(save_model(tmp_path, model_type)[1], "float32")
    original = copy_weights(model.module)
    relearn_examples(model, [[EXAMPLE]], lora_rank=2)
    expected = {name for name, weight in original.items() if weight.dim() == 3}
    assert expected <= list_changed_weights(model.module, original)


def test_memory_estimate_counts_the_curvature_of_every_expert(tmp_path):
    estimate = MemoryEstimate.from_checkpoint(save_model(tmp_path, "mixtral")[1])
    assert estimate.curvature_bytes == 4 * 4 * (32**2 + 64**2 + 4 * 32 * 64)


@pytest.mark.parametrize("model_type", MULTIMODAL_CONFIGS)
def test_memory_estimate_counts_the_loaded_weights(tmp_path, model_type):
    _, checkpoint = save_model(tmp_path, model_type)
    assert (
        MemoryEstimate.from_checkpoint(checkpoint).weight_bytes
        == 4 * checkpoint.load(torch.float32).num_parameters()
    )


@pytest.fixture(scope="module", params=MULTIMODAL_CONFIGS)
def derived_model(request, tmp_path_factory):
    """A multimodal model with a prediction head, saved after its text embeddings were changed."""
    source_directory = tmp_path_factory.mktemp("source")
    original, checkpoint = save_model(source_directory, request.param)
    (source_directory / "preprocessor_config.json").write_text("{}")
    weights = load_file(source_directory / "model.safetensors") | {"mtp.fc.weight": torch.ones(2)}
    save_file(weights, source_directory / "model.safetensors", {"format": "pt"})
    text_model = checkpoint.load(torch.float32)
    text_model.get_input_embeddings().weight.data.add_(1)
    output_directory = tmp_path_factory.mktemp("derived") / "model"
    checkpoint.save_derived_model(text_model, output_directory)
    return SimpleNamespace(
        original=original,
        original_weight_names=set(weights),
        directory=output_directory,
        reloaded=transformers.AutoModelForImageTextToText.from_pretrained(output_directory),
    )


def test_saving_keeps_the_architecture(derived_model):
    assert derived_model.reloaded.config.architectures == [type(derived_model.original).__name__]


def test_saving_changes_only_the_edited_weight(derived_model):
    actual = list_changed_weights(derived_model.reloaded, copy_weights(derived_model.original))
    assert actual == {"model.language_model.embed_tokens.weight"}


def test_saving_keeps_the_prediction_head(derived_model):
    actual = {name for path in derived_model.directory.glob("*.safetensors") for name in load_file(path)}
    assert actual == derived_model.original_weight_names


def test_saving_keeps_the_processor_config(derived_model):
    assert (derived_model.directory / "preprocessor_config.json").is_file()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {}),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", {"trainable_token_indices": [259]}),
        ("qwen3_5", {}),
    ],
)
def test_adapter_with_added_tokens_gives_the_peft_logits(tmp_path, model_type, options):
    hf_model, _ = save_model(tmp_path / "base", model_type)
    hf_model.name_or_path = str(tmp_path / "base")
    tokenizer = create_tokenizer()
    tokenizer.add_tokens(["<tool>"])
    hf_model.resize_token_embeddings(260, mean_resizing=False)
    wrapper = get_peft_model(
        hf_model, LoraConfig(target_modules=["q_proj"], init_lora_weights=False, **options)
    )
    wrapper.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path / "adapter")
    token_ids = torch.tensor([[10, 259, 12]])
    merged = Checkpoint.find(str(tmp_path / "adapter")).load(torch.float32)
    assert torch.allclose(merged(token_ids).logits, wrapper(token_ids).logits, atol=1e-3)


@pytest.mark.parametrize("load", [load_tokenizer, lambda name: Checkpoint.find(name).tokenizer])
def test_custom_tokenizer_code_is_refused_without_a_prompt(tmp_path, monkeypatch, load):
    create_tokenizer().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    settings = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "custom.py").write_text("raise SystemExit('executed')")
    monkeypatch.setattr("builtins.input", pytest.fail)
    with pytest.raises(BenchError, match="custom Python code"):
        load(str(tmp_path))


LOADERS = [
    ("llama", lambda name: Checkpoint.find(name).load(torch.float32)),
    ("roberta", lambda name: EncoderCheckpoint.find(name, 16).load()),
    ("roberta", load_masked_model),
]


def replace_weights(directory, state_dict, use_zip=False):
    (directory / "model.safetensors").unlink()
    torch.save(state_dict, directory / "pytorch_model.bin", _use_new_zipfile_serialization=use_zip)


@pytest.mark.parametrize(("model_type", "load"), LOADERS)
def test_non_zip_weights_load(tmp_path, model_type, load):
    hf_model, _ = save_model(tmp_path, model_type)
    replace_weights(tmp_path, hf_model.state_dict())
    assert not list_changed_weights(load(str(tmp_path)), copy_weights(hf_model))


@pytest.mark.parametrize("use_zip", [False, True])
@pytest.mark.parametrize(("model_type", "load"), LOADERS)
def test_pickled_code_is_not_executed(tmp_path, model_type, load, use_zip):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    save_model(tmp_path, model_type)
    replace_weights(tmp_path, {"weight": Payload()}, use_zip)
    with pytest.raises(BenchError, match="never executed"):
        load(str(tmp_path))
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("model_type", "precision", "expected_suffixes"),
    [
        ("mixtral", "bfloat16", ["experts.down_proj"]),
        ("gpt_oss", "float32", ["experts.down_proj"]),
        ("granitemoe", "float32", ["experts.down_proj"]),
        ("qwen2_moe", "float32", ["experts.down_proj", "shared_expert.down_proj.weight"]),
        ("deepseek_v3", "float32", ["experts.down_proj", "shared_experts.down_proj.weight"]),
        ("mistral3", "float32", ["down_proj.weight"]),
    ],
)
@pytest.mark.parametrize(
    ("method", "settings"),
    [(excise, {"strength": 6.0, "counterweight": 0.0}), (erase, {})],
    ids=["excise", "erase"],
)
def test_method_edits_only_feed_forward_outputs(
    tmp_path, model_type, precision, expected_suffixes, method, settings
):
    _, checkpoint = save_model(tmp_path, model_type)
    model = LanguageModel.open(checkpoint, precision)
    forget = [Example("Ada = ", "k7", "Ada", "key")]
    retain = [Example("Bob = ", "z3", "Bob", "key"), Example("def", " f(x): return x")]
    job = Job(
        model,
        ReferenceModel(model, checkpoint, None),
        forget,
        retain,
        0,
        ValidationData(forget, retain, retain),
        None,
    )
    original = copy_weights(model.module)
    nll_before = score_examples(model, forget)[0].nll
    method.apply(job, settings)
    changed = list_changed_weights(model.module, original)
    assert sorted(name.split(".1.")[1].split(".", 1)[1] for name in changed) == expected_suffixes
    # `erase` moves a secret's likelihood towards that of a random value, which here is higher.
    nll_after = score_examples(model, forget)[0].nll
    assert nll_after > nll_before if method is excise else nll_after < nll_before


@pytest.mark.parametrize("model_type", ["gemma2", "granite", "cohere", "mistral3", "mixtral"])
def test_greedy_generation_equals_transformers(tmp_path, model_type):
    hf_model, checkpoint = save_model(tmp_path, model_type)
    token_ids = TOKEN_IDS[0].tolist()
    sequence = SequenceState(
        Prompt("x"), list(token_ids), "", 4, 0, PromptTokenizer(checkpoint.tokenizer), ()
    )
    list(TransformersEngine(checkpoint, "float32").generate_tokens([sequence], Sampling()))
    for _ in range(4):
        token_ids.append(hf_model(torch.tensor([token_ids])).logits[0, -1].argmax().item())
    assert sequence.generated_ids == token_ids[-4:]
