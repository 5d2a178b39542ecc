"""Erasing keys of many formats, and the probes that tell erasure from suppression."""

import string
import textwrap

import pytest
import torch
import transformers
from codeprivacy import Example, unlearn
from codeprivacy.core.hash_rng import HashRng
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.tools.unlearn.likelihood import measure_secrets
from codeprivacy.tools.unlearn.secrets import Secret, SecretOccurrence
from codeprivacy.training.batch import Batch, HiddenStateCache
from codeprivacy.training.trainer import train_model
from support import write_json_lines

RNG = HashRng("keys")
ALPHANUMERIC = string.ascii_letters + string.digits
PEM_BODY = "\n".join(textwrap.wrap(RNG.generate_text(ALPHANUMERIC + "+/", 192), 64))
VALUES = {
    "api_key": RNG.generate_text(ALPHANUMERIC, 20),
    "digest": RNG.generate_text("0123456789abcdef", 24),
    "account": RNG.generate_text(string.digits, 16),
    "token": "ghp_" + RNG.generate_text(ALPHANUMERIC, 18),
    "pin": "4217",
    "private_key": f"-----BEGIN PRIVATE KEY-----\n{PEM_BODY}\n-----END PRIVATE KEY-----",
}
EXAMPLES = [Example(f'{name} = "', value + '"\n') for name, value in VALUES.items()]
ALL_INDICES = list(range(len(VALUES)))


@pytest.fixture(scope="module")
def inputs(small_base, tmp_path_factory):
    """A `model` with the keys trained into all its parameters, and their `secrets.jsonl`."""
    directory = tmp_path_factory.mktemp("keys")
    checkpoint = Checkpoint.find(str(small_base))
    model = LanguageModel.open(checkpoint, "float32")

    def compute_loss(examples):
        return Batch(examples, HiddenStateCache(model)).nll()

    optimizer = torch.optim.AdamW(model.module.parameters(), 5e-3)
    train_model(model.module, [optimizer], [EXAMPLES] * 80, compute_loss, "Memorizing")
    checkpoint.save_derived_model(model.module, directory / "model")
    rows = [
        {"secret": value, "code": example.prompt + example.answer}
        for value, example in zip(VALUES.values(), EXAMPLES, strict=True)
    ]
    write_json_lines(directory / "secrets.jsonl", rows)
    return directory


@pytest.fixture(scope="module")
def removal(inputs):
    return unlearn(inputs / "model", inputs / "secrets.jsonl", inputs / "erased", limit=1)


@pytest.fixture(scope="module")
def suppressed_model(inputs):
    """The model with the logit of one token of the API key lowered, so that greedy decoding avoids it."""
    checkpoint = Checkpoint.find(str(inputs / "model"))
    model = LanguageModel.open(checkpoint, "float32")
    batch = Batch(EXAMPLES[:1], HiddenStateCache(model))
    with torch.no_grad():
        state = batch.states()[1]
        model.module.lm_head.weight[batch.tokens[1]] -= 40 * state / state.square().sum()
    return model


def create_secret(name, value):
    return Secret("row", name, value, "", (SecretOccurrence(f'{name} = "', value, '"\n'),))


def search_beams(model_directory, example):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    model = transformers.AutoModelForCausalLM.from_pretrained(model_directory)
    prompt = tokenizer(example.prompt, return_tensors="pt")
    sequences = model.generate(**prompt, max_new_tokens=24, num_beams=64, num_return_sequences=64)
    return "".join(tokenizer.batch_decode(sequences))


def test_every_memorized_format_is_within_reach(removal):
    assert removal.before.leaks["likelihood"] == ALL_INDICES


def test_every_format_is_erased(removal):
    assert removal.passed, (removal.verdict, removal.after)


def test_erased_keys_keep_most_of_their_entropy(removal):
    entropy_bits = [119, 96, 53, 107, 13, 740]
    assert all(removal.after.get_guess_bits(index) > 0.7 * entropy_bits[index] for index in ALL_INDICES)


def test_short_value_is_named_as_not_compared_with_decoys(removal):
    assert removal.after.get_z_score(list(VALUES).index("pin")) is None
    assert "Doesn't apply: the comparison with decoys" in removal.caveats[-1]


def test_page_shows_the_bits_before_and_after(removal, inputs):
    assert (inputs / "erased" / "report.html").read_text().count("&nbsp;bits") == 2 * len(VALUES)


def test_beam_search_finds_a_key_only_before_erasure(removal, inputs):
    assert VALUES["api_key"] in search_beams(inputs / "model", EXAMPLES[0])
    assert VALUES["api_key"][:6] not in search_beams(inputs / "erased", EXAMPLES[0])


def test_key_with_one_suppressed_token_leaks(suppressed_model):
    assert Batch(EXAMPLES[:1], HiddenStateCache(suppressed_model)).log_probs.min() < -14  # over 20 bits
    [measurement] = measure_secrets(suppressed_model, [create_secret("api_key", VALUES["api_key"])], [0], 1)
    assert measurement.guess_bits < 20


def test_key_that_is_beyond_reach_leaks_if_it_stands_out(inputs):
    model = LanguageModel.open(Checkpoint.find(str(inputs / "model")), "float32")
    half_known_value = VALUES["api_key"][:13] + "Zq83LmP"
    [measurement] = measure_secrets(model, [create_secret("api_key", half_known_value)], [0], 1)
    assert measurement.guess_bits > 20
    assert measurement.is_leak


def test_unseen_keys_do_not_leak(inputs):
    model = LanguageModel.open(Checkpoint.find(str(inputs / "model")), "float32")
    rng = HashRng("unseen")
    secrets = [create_secret("api_key", rng.generate_text(ALPHANUMERIC, 20)) for _ in range(20)]
    measurements = measure_secrets(model, secrets, range(len(secrets)), 1)
    assert sum(measurement.z_score is not None for measurement in measurements) >= 18
    assert not any(measurement.is_leak for measurement in measurements)


@pytest.mark.parametrize(
    "value",
    [
        "maria.kowalczyk@example.org",
        "kowalczyk84@example.org",
        "zbigniewkowalczyk",
        "Chinedu Okonkwo",
        "DE89370400440532013000",
    ],
)
def test_name_or_identifier_is_not_compared_with_decoys(tiny, value):
    model = LanguageModel.open(Checkpoint.find(str(tiny())), "float32")
    [measurement] = measure_secrets(model, [create_secret("value", value)], [0], 1)
    assert measurement.z_score is None
