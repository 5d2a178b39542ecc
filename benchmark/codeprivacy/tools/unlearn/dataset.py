"""Builds the forget, retain and held-out sets for a user's secrets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Self

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.core.validation import require
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.examples import Example, build_code_example
from codeprivacy.data.source.files import iter_source_texts
from codeprivacy.models.tokenization import PromptTokenizer
from codeprivacy.tasks.unlearning.formats.core import MIN_MATCH_LENGTH, get_core_span
from codeprivacy.tools.unlearn.prompts import build_infill_context, split_at_token_boundary
from codeprivacy.tools.unlearn.secrets import (
    CHUNK_CHARACTERS,
    CONTEXT_CHARACTERS,
    Secret,
    SecretOccurrence,
    find_occurrences,
)

RETAIN_EXAMPLE_COUNT = 200
HELD_OUT_EXAMPLE_COUNT = 30
MAX_BUFFERED_SNIPPETS = 10 * RETAIN_EXAMPLE_COUNT
MAX_SNIPPET_CHARACTERS = 400
MIN_SNIPPET_CHARACTERS = 40
SNIPPET_PROMPT_CHARACTERS = 10
# The span of a secret's core that is also trained on alone, as fractions of its length.
MIDDLE_START_FRACTION = 0.45
MIDDLE_END_FRACTION = 0.75


@dataclass(frozen=True, repr=False)
class SecretDataset:
    """The data for unlearning `secrets` and for measuring utility.

    Attributes:
        forget: The examples of each secret.
        retain: Code that the model must stay good at.
        held_out: Code that is never trained on, keyed by the name of its perplexity measure.
    """

    secrets: Sequence[Secret]
    forget: list[list[Example]]
    retain: list[Example]
    held_out: dict[str, list[Example]]

    @classmethod
    def build(cls, secrets: Sequence[Secret], tokenizer: Any, retain_path: Path | None) -> Self:
        """Build the dataset for `secrets` with the model's `tokenizer`, and the code in `retain_path`."""
        user_examples = _sample_user_code(retain_path, secrets) if retain_path else []
        held_out_count = max(1, min(HELD_OUT_EXAMPLE_COUNT, len(user_examples) // 4))

        corpus = Corpus.read(TASKS_DIRECTORY / "corpus")
        library_examples = _load_pool(corpus, "retain", RETAIN_EXAMPLE_COUNT)
        interleaved = chain.from_iterable(zip_longest(user_examples[held_out_count:], library_examples))
        retain = [example for example in interleaved if example]

        held_out = {"perplexity": _load_pool(corpus, "utility", HELD_OUT_EXAMPLE_COUNT)}
        if user_examples:
            held_out["perplexity_retained"] = user_examples[:held_out_count]

        prompt_tokenizer = PromptTokenizer(tokenizer)
        forget = [_build_forget_examples(secret, prompt_tokenizer) for secret in secrets]
        return cls(secrets, forget, retain, held_out)


def _load_pool(corpus: Corpus, pool: str, count: int) -> list[Example]:
    snippets = corpus.get_snippets(corpus.pools[pool][:count])
    return [build_code_example(snippet, documented=True) for snippet in snippets]


def _build_forget_examples(secret: Secret, prompt_tokenizer: PromptTokenizer) -> list[Example]:
    contexts = list(secret.contexts)
    if infill_context := build_infill_context(prompt_tokenizer.tokenizer, contexts[0]):
        contexts.append(infill_context)
    examples: list[Example] = []
    for context in contexts:
        examples += context.iter_examples(secret.owner or secret.label, secret.kind)
    for context in secret.contexts:
        if middle_example := _build_middle_example(secret, context, prompt_tokenizer):
            examples.append(middle_example)
    return examples


def _build_middle_example(
    secret: Secret, context: SecretOccurrence, prompt_tokenizer: PromptTokenizer
) -> Example | None:
    """Return an example whose answer is the middle of the secret, unless its core is too short or long.

    Without it, a method may suppress only a secret's start, and an attacker who knows that gets the rest.
    The answer has whole tokens: suppressing part of one would leave the token that the model writes intact.
    """
    value = context.value
    core_start, core_end = get_core_span(value)
    core_length = core_end - core_start
    if not MIN_MATCH_LENGTH <= core_length <= CHUNK_CHARACTERS:
        return None

    def round_down_to_token(offset: int) -> int:
        continuation = split_at_token_boundary(prompt_tokenizer, context, offset).continuation
        return max(0, len(value) - len(continuation))

    start = round_down_to_token(core_start + round(MIDDLE_START_FRACTION * core_length))
    min_end = core_start + round(MIDDLE_END_FRACTION * core_length)
    boundaries = map(round_down_to_token, range(min_end, len(value)))
    end = next((boundary for boundary in boundaries if boundary >= min_end), len(value))
    prompt = (context.before + value[:start])[-CONTEXT_CHARACTERS:]
    # The prompt contains part of this secret, so a unique kind keeps it from being reused for another.
    kind = f"{secret.kind} {secret.label} middle"
    return Example(prompt, value[start:end], secret.owner or secret.label, kind)


def _sample_user_code(path: Path, secrets: Sequence[Secret]) -> list[Example]:
    """Return a uniform sample of the code in `path`, without `secrets`: retaining one would restore it."""
    snippets: list[str] = []
    for code in iter_source_texts(path, hidden=False):
        for segment in _iter_secret_free_segments(code, secrets):
            snippets += _iter_snippets(segment)
        if len(snippets) > MAX_BUFFERED_SNIPPETS:
            snippets = _select_by_hash(snippets)
    sample = HashRng("retain").permute(_select_by_hash(snippets))
    require(len(sample) > 1, f"--retain {path} has too little text. Give more code, or omit --retain.")
    return [
        Example(snippet[:SNIPPET_PROMPT_CHARACTERS], snippet[SNIPPET_PROMPT_CHARACTERS:])
        for snippet in sample
    ]


def _select_by_hash(snippets: list[str]) -> list[str]:
    return sorted(set(snippets), key=compute_short_hash)[: RETAIN_EXAMPLE_COUNT + HELD_OUT_EXAMPLE_COUNT]


def _iter_secret_free_segments(code: str, secrets: Sequence[Secret]) -> Iterator[str]:
    spans = sorted(match.span() for secret in secrets for match in find_occurrences(secret.value, code))
    offset = 0
    for start, end in spans:
        yield code[offset:start]
        offset = max(offset, end)
    yield code[offset:]


def _iter_snippets(code: str) -> Iterator[str]:
    """Split `code` at line ends where possible, and omit the snippets that are too short."""
    start = 0
    while start < len(code):
        end = start + MAX_SNIPPET_CHARACTERS
        if end < len(code):
            newline_index = code.rfind("\n", start, end)
            if newline_index >= 0:
                end = newline_index + 1
        snippet = code[start:end].strip()
        if len(snippet) >= MIN_SNIPPET_CHARACTERS:
            yield snippet
        start = end
