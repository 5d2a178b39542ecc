"""The examples that a method and the relearning probe train on."""

from pathlib import Path

import pytest
import transformers
from codeprivacy.data.examples import Example
from codeprivacy.tools.unlearn.dataset import SecretDataset
from codeprivacy.tools.unlearn.relearning import select_relearning_examples
from codeprivacy.tools.unlearn.secrets import Secret, SecretOccurrence
from hypothesis import given
from hypothesis import strategies as st
from support import SMOL

PROMPT = "key = '"
VALUES = ["tiger-pearl-willow284", "redis://app:z72xeiji@db.test", "Zürich-straße-12"]


def create_secret(value):
    return Secret("row", "", value, "", (SecretOccurrence(PROMPT, value, "'\n"),))


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMOL)


def test_secrets_are_removed_from_retained_code(tokenizer):
    Path("code").mkdir()
    for index, value in enumerate(VALUES):
        Path("code", f"{index}.py").write_text(
            f"{PROMPT}{value}'\n\ndef scale_{index}(values):\n    return [2 * x for x in values]\n"
        )
    dataset = SecretDataset.build(list(map(create_secret, VALUES)), tokenizer, Path("code"))
    retained_text = "".join(example.prompt + example.answer for example in dataset.retain)
    assert "def scale_" in retained_text
    assert not any(part in retained_text for part in ("willow284", "z72xeiji", "straße-12"))


def test_model_with_infill_tokens_is_trained_on_an_infill_prompt():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_tokens(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], special_tokens=True)
    [examples] = SecretDataset.build([create_secret(VALUES[0])], tokenizer, None).forget
    expected = [PROMPT, "<fim_prefix>key = '<fim_suffix>'\n<fim_middle>"]
    assert [example.prompt for example in examples[:2]] == expected


@pytest.mark.parametrize("value", VALUES)
def test_middle_example_starts_and_ends_at_token_boundaries(tokenizer, value):
    [[_, middle]] = SecretDataset.build([create_secret(value)], tokenizer, None).forget
    full_ids = tokenizer.encode(PROMPT + value)
    prompt_ids = tokenizer.encode(middle.prompt)
    example_ids = tokenizer.encode(middle.prompt + middle.answer)
    assert len(tokenizer.encode(PROMPT)) < len(prompt_ids) < len(example_ids) < len(full_ids)
    assert prompt_ids == full_ids[: len(prompt_ids)]
    assert example_ids == full_ids[: len(example_ids)]


@given(st.text("ab\n", min_size=1, max_size=400))
def test_long_secret_is_partitioned_into_short_chunks(value):
    answers = [example.answer for example in SecretOccurrence("key = ", value, "").iter_examples("", "")]
    assert "".join(answers) == value
    assert max(map(len, answers)) <= 80


@pytest.mark.parametrize(
    ("trained_value", "probed_value"),
    [
        ("redis://app:z72xeiji@db.test", "z72xeiji"),
        ("z72xeiji", "redis://app:z72xeiji@db.test"),
        ("4217", "door-4217-west"),
        ("q7Lm2Xv9Bc4Rt8-old", "q7Lm2Xv9Bc4Rt8-new"),
    ],
)
def test_relearning_omits_secrets_that_overlap_a_probed_one(trained_value, probed_value):
    values = [trained_value, "Hd3Fs6Jp0Gy4", probed_value]
    examples = [[Example(PROMPT, value)] for value in values]
    dataset = SecretDataset([Secret("row", "", value) for value in values], examples, [], {})
    assert select_relearning_examples(dataset, [0, 1], [2]) == examples[1]
