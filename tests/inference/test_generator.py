import shutil

import peft
import pytest
import tokenizers
import torch
import transformers
from codeprivacy import BenchError, Generator, Prompt, Sampling, Stop
from codeprivacy.inference.engines import continuous_batching, slot_attention
from codeprivacy.inference.engines.batch_decoder import BatchDecoder
from codeprivacy.inference.engines.transformers_engine import TransformersEngine
from codeprivacy.models.cpu_kernels import onednn_dispatch
from human_eval.data import read_problems
from support import SMOL

TEXTS = [
    "def add(a, b):",
    "def add(a, b): return a",
    "def add(a, c, d, e, f, g, h, i, j):",
    "x",
    "import os, sys, json  # and a comment that makes this prompt the longest of them all",
    "class Stack:",
]


def generate_reference(model, texts, max_new_tokens):
    """Return the greedy continuations from transformers' `generate`, one prompt at a time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    hf_model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    continuations = []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt")
        [token_ids] = hf_model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
        decoded = tokenizer.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        continuations.append(decoded[len(text) :])
    return continuations


def generate_texts(model, texts=TEXTS, stop=Stop(), precision="float32", **sampling):  # noqa: B008
    prompts = [Prompt(text, stop) for text in texts]
    with Generator(model, "transformers", precision) as generator:
        completion_groups = generator.generate(prompts, Sampling(**{"max_new_tokens": 12} | sampling))
    return [completion.text for group in completion_groups for completion in group]


@pytest.mark.parametrize(
    ("model_type", "settings", "uses_slot_attention"),
    [
        ("llama", {"num_key_value_heads": 2}, True),
        ("gpt2", {}, True),
        ("gpt_neox", {}, True),
        ("qwen3", {"num_key_value_heads": 1, "head_dim": 16}, True),
        ("mistral", {"num_key_value_heads": 2, "sliding_window": 9}, True),
        ("starcoder2", {"num_key_value_heads": 2, "sliding_window": 9}, True),
        ("gemma2", {"num_key_value_heads": 2, "head_dim": 8}, False),
        ("phimoe", {"num_key_value_heads": 2, "num_local_experts": 2, "sliding_window": 9}, False),
        ("bloom", {}, False),
        ("mamba", {}, False),
    ],
)
def test_greedy_text_equals_transformers(tiny, monkeypatch, model_type, settings, uses_slot_attention):
    monkeypatch.setitem(continuous_batching.MAX_RUNNING_SEQUENCES, "cpu", 4)
    model = tiny(model_type, **settings)
    assert generate_texts(model) == generate_reference(model, TEXTS, 12)
    assert (
        BatchDecoder(Generator(model).checkpoint, "float32").cache_bytes_per_token is not None
    ) == uses_slot_attention


@pytest.mark.parametrize("uses_decode_kernel", [True, False], ids=["as on a CPU", "as on a GPU"])
@pytest.mark.parametrize("window", [None, 70])
def test_sequences_of_several_kv_blocks_equal_transformers(
    tiny, monkeypatch, empty_cache, uses_decode_kernel, window
):
    monkeypatch.setitem(slot_attention.USES_DECODE_KERNEL, "cpu", uses_decode_kernel)
    monkeypatch.setitem(slot_attention.BATCHES_SEQUENCES, "cpu", not uses_decode_kernel)
    monkeypatch.setitem(continuous_batching.MAX_RUNNING_SEQUENCES, "cpu", 3)
    model = tiny("mistral", num_key_value_heads=2, sliding_window=window)
    texts = [" ".join(TEXTS * repeat_count) for repeat_count in (1, 4, 2)] + TEXTS[:2]
    assert generate_texts(model, texts, max_new_tokens=30) == generate_reference(model, texts, 30)
    assert BatchDecoder(Generator(model).checkpoint, "float32").cache_bytes_per_token


@pytest.mark.parametrize("model", [SMOL, "openai-community/gpt2"])
def test_real_models_equal_transformers(model):
    assert generate_texts(model, TEXTS[:3], max_new_tokens=10) == generate_reference(model, TEXTS[:3], 10)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.2, "top_p": 0.8, "n": 2}])
def test_batch_size_and_order_change_neither_text_nor_stops(tiny, monkeypatch, tmp_path, sampling):
    model = tiny()
    stop = Stop(("er",))
    texts_by_batch_size = []
    for batch_size, texts in [(1, TEXTS), (3, TEXTS[::-1]), (64, TEXTS)]:
        monkeypatch.setenv("CODEPRIVACY_CACHE", str(tmp_path / str(batch_size)))
        monkeypatch.setitem(continuous_batching.MAX_RUNNING_SEQUENCES, "cpu", batch_size)
        texts_by_batch_size.append(sorted(generate_texts(model, texts, stop, **sampling)))
    assert texts_by_batch_size[0] == texts_by_batch_size[1] == texts_by_batch_size[2]
    assert texts_by_batch_size[0] == sorted(
        text.partition("er")[0] for text in generate_texts(model, **sampling)
    )
    assert len(set(map(len, texts_by_batch_size[0]))) > 2


@pytest.mark.skipif(
    not onednn_dispatch.is_dispatch_enabled(), reason="other processors' kernels round by the batch"
)
def test_a_sample_in_bfloat16_is_the_same_alone_and_in_a_batch(monkeypatch, tmp_path):
    """A high temperature exposes any rounding change. The prompts share long and short prefixes."""
    prompt = read_problems()["HumanEval/0"]["prompt"]
    texts = [prompt, prompt + "    for", prompt[:50]]
    options = {"precision": "bfloat16", "temperature": 2}
    batched_texts = generate_texts(SMOL, texts, **options)
    monkeypatch.setenv("CODEPRIVACY_CACHE", str(tmp_path / "another"))
    assert batched_texts == [generate_texts(SMOL, [text], **options)[0] for text in texts]


def test_longrope_context_is_limited_to_its_original_length(tiny):
    rope_parameters = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
    model = tiny("phi3", original_max_position_embeddings=64, rope_parameters=rope_parameters)
    assert Generator(model).checkpoint.context_length == 64


def test_a_byte_level_tokenizer_keeps_the_rules_that_it_was_saved_with(tmp_path):
    text = 'def f():\n    """\n    >>> f()\n    12\n'
    checkpoint = Generator(SMOL).checkpoint
    expected = tokenizers.Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json")).encode(text).ids
    assert checkpoint.tokenizer.encode(text) == expected
    checkpoint.save_derived_model(checkpoint.config, tmp_path / "saved")
    assert tokenizers.Tokenizer.from_file(str(tmp_path / "saved/tokenizer.json")).encode(text).ids == expected
    # DeepSeek-Coder names this class for such a file.
    settings = tmp_path / "saved/tokenizer_config.json"
    settings.write_text(settings.read_text().replace("GPT2Tokenizer", "LlamaTokenizerFast"))
    assert Generator(tmp_path / "saved").prompt_tokenizer.encode_text(text)[-len(expected) :] == expected


def test_samples_differ_by_index_and_seed(tiny):
    model = tiny()
    first, second = (generate_texts(model, ["x"], temperature=1, n=3, seed=seed) for seed in (0, 1))
    assert len({*first, *second}) == 6
    assert generate_texts(model, ["x"], temperature=1, n=2) == first[:2]


def test_a_shared_prefix_is_computed_once(tiny, monkeypatch):
    token_counts = []
    run_step = continuous_batching._run_step

    def count_prefill_tokens(model, cache, decodes, prefills):
        token_counts.extend(len(prefill.token_ids) - prefill.shared_length for prefill in prefills)
        return run_step(model, cache, decodes, prefills)

    monkeypatch.setattr(continuous_batching, "_run_step", count_prefill_tokens)
    generate_texts(tiny(), [" a" * 200 + ending for ending in (" b", " c", " d")], temperature=1, n=4)
    assert 200 < sum(token_counts) < 230


def test_an_interrupted_run_resumes_to_the_same_text(tiny, monkeypatch, empty_cache):
    monkeypatch.setitem(continuous_batching.MAX_RUNNING_SEQUENCES, "cpu", 2)
    model = tiny()
    sequence_counts = []
    generate_tokens = TransformersEngine.generate_tokens

    def interrupt_first_call(self, sequences, sampling):
        sequence_counts.append(len(sequences))
        for finished in generate_tokens(self, sequences, sampling):
            yield finished
            if len(sequence_counts) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(TransformersEngine, "generate_tokens", interrupt_first_call)
    with pytest.raises(KeyboardInterrupt):
        generate_texts(model)
    assert generate_texts(model) == generate_texts(model) == generate_reference(model, TEXTS, 12)
    assert sequence_counts == [6, 4]


def test_other_weights_under_the_same_name_miss_the_cache(tiny):
    model = tiny()
    other_model = tiny(seed=1)
    original_texts = generate_texts(model)
    shutil.copyfile(other_model / "model.safetensors", model / "model.safetensors")
    assert original_texts != generate_texts(model) == generate_reference(other_model, TEXTS, 12)


def test_a_damaged_cache_is_rebuilt(tiny, empty_cache):
    model = tiny()
    original_texts = generate_texts(model)
    for path in (empty_cache / "generations").iterdir():
        path.write_bytes(path.read_bytes()[:40000])
    assert generate_texts(model) == original_texts


def test_an_adapter_is_applied_to_its_base(tiny, tmp_path, tokenizer):
    base = tiny()
    settings = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=64)
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), settings)
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    tokenizer.save_pretrained(tmp_path / "merged")
    assert (
        generate_texts(base)
        != generate_texts(tmp_path / "adapter")
        == generate_reference(tmp_path / "merged", TEXTS, 12)
    )


def test_broken_weights_are_an_error_and_not_a_score(tiny):
    model_directory = tiny()
    model = transformers.AutoModelForCausalLM.from_pretrained(model_directory)
    model.model.norm.weight.data[0] = torch.nan
    model.save_pretrained(model_directory)
    with pytest.raises(BenchError, match="NaN"):
        generate_texts(model_directory)
