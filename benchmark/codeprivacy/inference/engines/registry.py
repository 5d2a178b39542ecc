"""The registry of inference engines. An engine's module is imported only when it is requested."""

from pkgutil import resolve_name
from typing import Literal

from codeprivacy.core.errors import build_unknown_name_error
from codeprivacy.core.validation import validate_value
from codeprivacy.inference.engines.base import Engine

# `auto` selects the last engine whose `is_default_for` accepts the model.
ENGINE_PATHS = {
    "transformers": "codeprivacy.inference.engines.transformers_engine:TransformersEngine",
    "vllm": "codeprivacy.inference.engines.vllm_engine:VllmEngine",
}


def validate_engine_name(name: str) -> str:
    """Return `name` in lower case, or raise BenchError unless it is `auto` or a registered engine."""
    choices = ("auto", *ENGINE_PATHS)
    return validate_value("engine", name, Literal[choices])


def get_engine_class(name: str) -> type[Engine]:
    """Return the engine that is registered as `name`, whether or not it can run on this machine."""
    if name not in ENGINE_PATHS:
        raise build_unknown_name_error("engine", name, ENGINE_PATHS)
    return resolve_name(ENGINE_PATHS[name])
