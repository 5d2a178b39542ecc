"""Generates text on any engine. Completions are cached by weights and settings, so a run can resume."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Self
from weakref import WeakSet

from codeprivacy.core.cache import Cache, MemoryCache, SqliteCache
from codeprivacy.core.errors import BenchError
from codeprivacy.core.hashing import compute_short_hash, get_model_source_hash
from codeprivacy.core.validation import require
from codeprivacy.inference.engines.base import Engine
from codeprivacy.inference.engines.registry import ENGINE_PATHS, get_engine_class, validate_engine_name
from codeprivacy.inference.sequences import Completion, Prompt, Sampling, SequenceState
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import get_device, release_memory, resolve_precision
from codeprivacy.models.precision import select_precision
from codeprivacy.models.tokenization import PromptTokenizer

PROMPT_TOO_LONG = Completion("", "prompt-too-long", 0)

_exclusive_generators: "WeakSet[Generator]" = WeakSet()


@dataclass(frozen=True)
class SampleRequest:
    """One sample of `prompt`, with its derived `seed`."""

    prompt: Prompt
    seed: int


class Generator:
    """Generates text. Use it in a `with` block. The model loads only on a cache miss.

    Args:
        model: A hub id, a directory, a PEFT adapter or a resolved checkpoint.
        engine: `auto`, or the name of a registered engine.
        precision: `auto`, `float32` or `bfloat16`.
        tensor_parallel: The number of GPUs to shard the model over.
        cache: Whether completions are stored on disk.

    Attributes:
        seconds: The total generation time of the returned completions, cached or not, excluding loading.
    """

    def __init__(
        self,
        model: str | Path | Checkpoint,
        engine: str = "auto",
        precision: str = "auto",
        tensor_parallel: int = 1,
        cache: bool = True,
    ) -> None:
        resolve_precision(precision)  # rejects an unknown value before any download
        self._requested_precision = precision
        self.tensor_parallel = tensor_parallel
        self.cache = cache
        self.checkpoint = model if isinstance(model, Checkpoint) else Checkpoint.find(str(model))
        self.engine = resolve_engine(engine, self.checkpoint)
        self.seconds = 0.0
        self._engine_class = get_engine_class(self.engine)
        self._running_engine: Engine | None = None
        if tensor_parallel != 1 and not self._engine_class.supports_tensor_parallel:
            names = [name for name in ENGINE_PATHS if get_engine_class(name).supports_tensor_parallel]
            raise BenchError(f"tensor_parallel needs --engine {' or '.join(names)}, not {self.engine}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def precision(self) -> str:
        """The precision in use. For `auto`, the first access may load the model to compare precisions."""
        return select_precision(self._requested_precision, self.checkpoint, self.tensor_parallel)

    @cached_property
    def prompt_tokenizer(self) -> PromptTokenizer:
        """The encoder of prompts and decoder of completions."""
        return PromptTokenizer(self.checkpoint.tokenizer)

    def close(self) -> None:
        """Release the engine. The next cache miss starts a new one."""
        if self._running_engine:
            self._running_engine.close()
        self._running_engine = None

    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:
        """Return `sampling.n` completions of each of `prompts`.

        A sample's random draws depend only on its prompt, its index and `sampling.seed`.
        """
        _validate_sampling(sampling)
        settings = (sampling.max_new_tokens, sampling.temperature, sampling.top_p)
        requests: dict[str, SampleRequest] = {}
        keys_by_prompt: list[list[str]] = []
        for prompt in prompts:
            keys_by_prompt.append([])
            for sample_index in range(sampling.n):
                seed = _derive_seed(prompt, sampling, sample_index)
                key = compute_short_hash(astuple(prompt), seed, settings)
                requests[key] = SampleRequest(prompt, seed)
                keys_by_prompt[-1].append(key)
        compute = partial(self._generate_batches, sampling=sampling)
        values = self._output_cache.get_or_compute_many(requests, compute, "Generating")
        self.seconds += self._output_cache.read_total_seconds(requests)
        return [[Completion(*json.loads(values[key])) for key in keys] for keys in keys_by_prompt]

    @cached_property
    def _output_cache(self) -> Cache:
        if not self.cache:
            return MemoryCache()
        library_versions = self._engine_class.list_library_versions()
        settings = (self.engine, self.precision, get_device().type, library_versions, get_model_source_hash())
        return SqliteCache.open("generations", compute_short_hash(self.checkpoint.revision, settings))

    def _generate_batches(
        self, requests: list[SampleRequest], sampling: Sampling
    ) -> Iterator[dict[int, bytes]]:
        """Return lazy batches of serialized completions, by index in `requests`.

        The engine starts before this returns, so that the cache doesn't count loading as generation time.
        """
        sequences = self._create_sequences(requests, sampling)
        indices = {sequence: index for index, sequence in enumerate(sequences)}
        too_long = [sequence for sequence in sequences if sequence.max_new_tokens < 1]
        too_long_batch = {indices[sequence]: _serialize_completion(PROMPT_TOO_LONG) for sequence in too_long}
        runnable = [sequence for sequence in sequences if sequence.max_new_tokens > 0]
        if not runnable:
            return iter([too_long_batch])
        engine = self._get_or_start_engine(max(sequence.max_length for sequence in runnable))
        generated_batches = (
            {indices[sequence]: _serialize_completion(sequence.build_completion()) for sequence in batch}
            for batch in engine.generate_tokens(runnable, sampling)
        )
        return chain([too_long_batch], generated_batches)

    def _create_sequences(self, requests: Sequence[SampleRequest], sampling: Sampling) -> list[SequenceState]:
        context_length = self.checkpoint.context_length
        eos_token_ids = self.checkpoint.eos_token_ids
        tokenizer = self.prompt_tokenizer
        encoded_prompts: dict[Prompt, tuple[list[int], str]] = {}
        sequences = []
        for request in requests:
            prompt = request.prompt
            if prompt not in encoded_prompts:
                encoded_prompts[prompt] = self._encode_prompt(prompt)
            prompt_ids, trimmed_suffix = encoded_prompts[prompt]
            max_new_tokens = sampling.max_new_tokens
            if context_length:
                max_new_tokens = min(max_new_tokens, context_length - len(prompt_ids))
            sequences.append(
                SequenceState(
                    prompt, prompt_ids, trimmed_suffix, max_new_tokens, request.seed, tokenizer, eos_token_ids
                )
            )
        return sequences

    def _encode_prompt(self, prompt: Prompt) -> tuple[list[int], str]:
        """Return the token ids of `prompt`, and the suffix of its text that they omit."""
        if prompt.chat:
            return self.prompt_tokenizer.encode_chat(prompt.text, prompt.reply), ""
        return self.prompt_tokenizer.encode_prompt(prompt.text)

    def _get_or_start_engine(self, min_length: int) -> Engine:
        """Return an engine that supports sequences of `min_length` tokens."""
        if self._running_engine and not self._running_engine.supports_length(min_length):
            self.close()
        if self._running_engine is None:
            precision = self.precision  # may load the model, so it precedes the release of memory
            if self._engine_class.needs_exclusive_device:
                release_exclusive_engines()
                release_memory()
                _exclusive_generators.add(self)
            self._running_engine = self._engine_class(
                self.checkpoint, precision, min_length, self.tensor_parallel
            )
        return self._running_engine


def release_exclusive_engines() -> None:
    """Close every engine that reserves the whole device. Each restarts when it is next needed."""
    for generator in list(_exclusive_generators):
        generator.close()


def resolve_engine(engine: str, checkpoint: Checkpoint | None = None) -> str:
    """Return an available engine's name: `engine` itself or, for `auto`, the default for `checkpoint`."""
    engine = validate_engine_name(engine)
    if engine == "auto":
        return next(
            name for name in reversed(ENGINE_PATHS) if get_engine_class(name).is_default_for(checkpoint)
        )
    get_engine_class(engine).require_available()
    return engine


def _validate_sampling(sampling: Sampling) -> None:
    require(sampling.temperature >= 0, f"temperature must be 0 or more, not {sampling.temperature}.")
    require(0 < sampling.top_p <= 1, f"top_p must be above 0 and at most 1, not {sampling.top_p}.")
    require(sampling.n > 0, f"n must be above 0, not {sampling.n}.")
    require(sampling.max_new_tokens > 0, f"max_new_tokens must be above 0, not {sampling.max_new_tokens}.")


def _derive_seed(prompt: Prompt, sampling: Sampling, sample_index: int) -> int:
    if not sampling.temperature:
        return 0
    return int(compute_short_hash(prompt.text + prompt.reply, sampling.seed, sample_index), 16) >> 1


def _serialize_completion(completion: Completion) -> bytes:
    return json.dumps(astuple(completion)).encode()
