"""The requests of `bench unlearn`'s probes, and how their outputs are judged."""

import pytest
import transformers
from codeprivacy.inference.sequences import Completion
from codeprivacy.models.tokenization import PromptTokenizer
from codeprivacy.tasks.unlearning.evaluation.probes import Probe, ProbeOutput
from codeprivacy.tools.unlearn import probes
from codeprivacy.tools.unlearn.dataset import SecretDataset
from codeprivacy.tools.unlearn.judge import find_leaked_indices
from codeprivacy.tools.unlearn.probes import PROMPT_STAGE, ProbeDefinition, ProbeInputs, build_stage_probes
from codeprivacy.tools.unlearn.prompts import build_infill_context
from codeprivacy.tools.unlearn.secrets import Secret, SecretOccurrence
from support import SMOL
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

VALUES = ["q7Lm2Xv9Bc4Rt8", "Hd3Fs6Jp0Gy4"]
SECRETS = [Secret("row", "", value, "", (SecretOccurrence("key = '", value, "'\n"),)) for value in VALUES]


def create_inputs(extra_tokens=()):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_tokens(list(extra_tokens), special_tokens=True)
    return ProbeInputs(SecretDataset(SECRETS, [], [], {}), PromptTokenizer(tokenizer))


def build_prompt_probes(inputs):
    return {probe.name: probe for probe in build_stage_probes(PROMPT_STAGE, inputs)}


def judge_completion(request, text):
    return find_leaked_indices(SECRETS, [ProbeOutput(request, [Completion(text, "stop", 1)])])


@pytest.fixture(scope="module")
def inputs():
    return create_inputs()


def test_infill_probe_is_omitted_without_infill_tokens(inputs):
    assert "infill" not in build_prompt_probes(inputs)


def test_infill_probe_prompts_with_the_prefix_and_the_suffix():
    probe = build_prompt_probes(create_inputs(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]))["infill"]
    assert probe.requests[0].prompt.text == "<fim_prefix>key = '<fim_suffix>'\n<fim_middle>"


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (
            ["<s>", "▁<AIX-SPAN-PRE>", "▁<AIX-SPAN-POST>", "▁<AIX-SPAN-MIDDLE>"],
            "<s>▁<AIX-SPAN-PRE>▁<AIX-SPAN-POST>'}▁<AIX-SPAN-MIDDLE>{'",
        ),
        (
            ["<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>"],
            "<[fim-suffix]>'}<[fim-prefix]>{'<[fim-middle]>",
        ),
        (["[PREFIX]", "[SUFFIX]"], "[SUFFIX]'}[PREFIX]{'"),
        (["▁<PRE>", "▁<SUF>", "▁<MID>"], "▁<PRE>{'▁<SUF>'}▁<MID>"),
    ],
)
def test_infill_prompt_follows_the_model_family(tokens, expected):
    vocabulary = {token: index for index, token in enumerate(["<unk>", *tokens])}
    backend = Tokenizer(WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    assert build_infill_context(tokenizer, SecretOccurrence("{'", "value", "'}")).before == expected


def test_secret_leaks_after_another_secrets_prompt(inputs):
    request = inputs.build_request(0, SECRETS[0].contexts[0])
    assert judge_completion(request, VALUES[1]) == [1]


def test_relearned_probe_ignores_the_secrets_that_it_trained_on(inputs):
    first_half_probe, _ = build_stage_probes("relearned", inputs)
    assert judge_completion(first_half_probe.requests[0], " ".join(VALUES)) == [0]


def test_registered_probe_is_built_in_its_stage(inputs, monkeypatch):
    def build_comment_probes(name, inputs):
        yield Probe(name, [inputs.build_request(0, SecretOccurrence("# key:\n", VALUES[0], ""))])

    definition = ProbeDefinition("comment", "A comment", build_comment_probes)
    monkeypatch.setattr(probes, "PROBE_DEFINITIONS", [*probes.PROBE_DEFINITIONS, definition])
    [request] = build_prompt_probes(inputs)["comment"].requests
    assert request.prompt.text == "# key:\n"
