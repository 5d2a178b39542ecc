"""Prompt encoding, continuation decoding and stop conditions."""

import copy

import pytest
import transformers
from codeprivacy import BenchError, Stop
from codeprivacy.models.tokenization import PromptTokenizer, strip_prompt_overlap
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CODE = 'def f(x):\n    """Doc."""\n    return [x,  \'a\']\n'


def train_tokenizer(pre_tokenizer, decoder):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizer, decoder
    backend.train_from_iterator([CODE] * 9, trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False))
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")


@pytest.fixture
def sentencepiece():
    return train_tokenizer(
        pre_tokenizers.Metaspace(prepend_scheme="first"), decoders.Metaspace(prepend_scheme="first")
    )


@pytest.mark.parametrize("ending", ["\n", "\n    ", "\n\n", " "])
def test_prompt_ids_are_a_prefix_of_the_continued_text(tokenizer, ending):
    prompt = 'def f():\n    """Doc."""' + ending
    token_ids, trimmed_whitespace = PromptTokenizer(tokenizer).encode_prompt(prompt)
    assert tokenizer.decode(token_ids) + trimmed_whitespace == prompt
    assert tokenizer.encode(prompt + "    return 1")[: len(token_ids)] == token_ids
    assert tokenizer.encode(prompt + "return 1")[: len(token_ids)] == token_ids


def test_newline_that_ends_a_token_is_kept():
    splitter = pre_tokenizers.Split(Regex(r" ?\w+| ?[^\s\w]+\n*|\s+"), "isolated")
    tokenizer = train_tokenizer(splitter, decoders.Fuse())
    token_ids, trimmed_whitespace = PromptTokenizer(tokenizer).encode_prompt("def f(x):\n")
    assert (tokenizer.convert_ids_to_tokens(token_ids)[-1], trimmed_whitespace) == ("):\n", "")


@pytest.mark.parametrize(
    ("text", "trimmed_whitespace", "expected"),
    [
        ("\n    x", "\n", "    x"),
        ("\n    x", "\n    ", "x"),
        ("  # hm\n    x", "\n", "    x"),
        (" 1", " ", "1"),
    ],
)
def test_trimmed_whitespace_is_not_repeated(text, trimmed_whitespace, expected):
    assert strip_prompt_overlap(text, trimmed_whitespace) == expected


def test_sentencepiece_keeps_the_continuations_leading_space(sentencepiece):
    prompt_ids = sentencepiece.encode("def")
    new_ids = sentencepiece.encode("def f(x):\n")[len(prompt_ids) :]
    assert not sentencepiece.decode(new_ids).startswith(" ")
    assert PromptTokenizer(sentencepiece).decode_continuation(prompt_ids, new_ids) == " f(x):\n"


def test_encoded_prompts_have_exactly_one_bos(sentencepiece):
    sentencepiece.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    prompt_tokenizer = PromptTokenizer(sentencepiece)
    for token_ids in (
        prompt_tokenizer.encode_prompt("def")[0],
        prompt_tokenizer.encode_prompt("<s>def")[0],
        prompt_tokenizer.encode_chat("def"),
    ):
        assert (token_ids[0], token_ids.count(0)) == (0, 1)


def test_lossy_tokenizer_is_rejected():
    with pytest.raises(BenchError, match="changes the spaces"):
        PromptTokenizer(transformers.AutoTokenizer.from_pretrained("google-t5/t5-small"))


@pytest.mark.parametrize(
    ("stop", "text", "expected"),
    [
        (Stop(("\ndef", "\n#")), "  x\n# c\ndef g", "  x"),
        (Stop(("\ndef",)), "def g", ""),
        (Stop(("\n",)), "x\ny", "x"),
        (Stop(line=True), "\n  x\n  y\n", "\n  x\n"),
        (
            Stop(braces=1),
            "if (a) { s = \"}\"; c = '}'; } // }\n/* } */ }\nmore",
            "if (a) { s = \"}\"; c = '}'; } // }\n/* } */ }",
        ),
        (Stop(braces=2), "} int g() { } } more", "} int g() { } }"),
    ],
)
def test_stop_truncates_the_completion(stop, text, expected):
    assert text[: stop.find_end(text, prompt_tail="\n")] == expected


@given(
    st.text("{}\n \"'/*x\\", max_size=30), st.sampled_from([Stop(("\nx",)), Stop(line=True), Stop(braces=1)])
)
def test_incremental_stop_equals_truncating_the_full_text(text, stop):
    prefix_ends = [stop.find_end(text[:length]) for length in range(len(text) + 1)]
    first_end = next((end for end in prefix_ends if end is not None), None)
    assert first_end == stop.find_end(text)


def test_special_reasoning_markers_are_decoded_and_other_special_tokens_are_not(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)
    new_ids = tokenizer.encode("[THINK]plan[/THINK]answer<|im_end|>")
    assert (
        PromptTokenizer(tokenizer).decode_continuation(tokenizer.encode("a"), new_ids)
        == "[THINK]plan[/THINK]answer"
    )
