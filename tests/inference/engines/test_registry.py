"""A new engine needs only a class and a registry entry."""

import sys
from types import SimpleNamespace
from typing import ClassVar

import pytest
import torch
from codeprivacy import BenchError, Generator, Prompt, Reader, Sampling
from codeprivacy.inference.engines.base import Engine
from codeprivacy.inference.engines.registry import ENGINE_PATHS, get_engine_class


class RepeatingEngine(Engine):
    """Repeats the prompt's last token, and gives each token a log-probability of -2."""

    needs_exclusive_device = True
    events: ClassVar[list[str]] = []

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.events.append("start")

    def supports_length(self, token_count):
        return token_count <= self.min_length

    def generate_tokens(self, sequences, sampling):
        for sequence in sequences:
            while sequence.finish is None:
                sequence.append_token(sequence.prompt_ids[-1])
            yield [sequence]

    def score_tokens(self, examples, with_moments):
        for index, example in enumerate(examples):
            yield {index: torch.full((len(example.ids) - example.start, 1), -2.0)}

    def close(self):
        self.events.append("close")


@pytest.fixture
def model(tiny, monkeypatch):
    monkeypatch.setitem(ENGINE_PATHS, "repeating", "toy_engine:RepeatingEngine")
    monkeypatch.setitem(sys.modules, "toy_engine", SimpleNamespace(RepeatingEngine=RepeatingEngine))
    monkeypatch.setattr(RepeatingEngine, "events", [])
    return tiny()


def test_registered_engine_generates(model):
    with Generator(model, "repeating", "float32") as generator:
        [[completion]] = generator.generate([Prompt("return a")], Sampling(3))
    assert (completion.text, completion.finish) == (" a a a", "length")


def test_registered_engine_scores(model):
    with Reader(model, "repeating", "float32") as reader:
        assert reader.read(["return a + b"])[0].likelihood == -2


def test_engine_restarts_only_for_an_unsupported_length(model):
    with Generator(model, "repeating", "float32", cache=False) as generator:
        for max_new_tokens in (3, 2, 4):
            generator.generate([Prompt("a")], Sampling(max_new_tokens))
    assert RepeatingEngine.events == ["start", "close", "start", "close"]


def test_exclusive_engine_closes_before_another_starts(model):
    with (
        Generator(model, "repeating", "float32", cache=False) as first,
        Generator(model, "repeating", "float32", cache=False) as second,
    ):
        for generator in (first, second):
            generator.generate([Prompt("a")], Sampling(1))
        assert RepeatingEngine.events == ["start", "close", "start"]


def test_unsupported_tensor_parallelism_is_rejected(model):
    with pytest.raises(BenchError, match="tensor_parallel needs --engine vllm"):
        Generator(model, "repeating", tensor_parallel=2)


@pytest.mark.parametrize(("name", "expected"), [("transformers", True), ("vllm", False)])
def test_capabilities_are_readable_without_starting_the_engine(name, expected):
    engine_class = get_engine_class(name)
    assert (engine_class.provides_weights, engine_class.has_cheap_moments) == (expected, expected)
