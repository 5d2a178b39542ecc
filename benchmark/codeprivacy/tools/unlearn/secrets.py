"""A user's secret, and the code contexts in which a model may have seen it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from codeprivacy.data.examples import Example
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.tasks.unlearning.dataset.templates import ATTRIBUTE_KEYS, TEMPLATES
from codeprivacy.tasks.unlearning.formats.core import get_core_span
from codeprivacy.tools.unlearn.escapes import build_escaped_pattern

CONTEXT_CHARACTERS = 600
CHUNK_CHARACTERS = 64
MAX_REMAINDER_CHARACTERS = CHUNK_CHARACTERS // 4  # a remainder up to this length joins the last chunk
MAX_CONTEXT_COUNT = 6
PATTERN_CACHE_SIZE = 16_384
# What a program may put between two lines of a key: escapes, quotes, indents and joining operators.
LINE_BREAK = r"""(?:\\[nr]|%0[ADad]|&#1[03];|[\s"'`+,.\\#*/]){1,200}?"""
ATTRIBUTE_BY_KEY = {
    key: attribute for attribute, keys in ATTRIBUTE_KEYS.items() for key in (*keys, attribute)
}


@dataclass(frozen=True, repr=False)
class SecretOccurrence:
    """A secret in one context. `value` is its spelling between the code `before` and `after`."""

    before: str
    value: str
    after: str

    def iter_examples(self, owner: str, kind: str) -> Iterator[Example]:
        """Yield forget examples labelled with `owner` and `kind`.

        Of a long key, only the core is used, in chunks, so that the size of a training step is bounded.
        """
        start = 0
        stop = len(self.value)
        if stop > CHUNK_CHARACTERS + MAX_REMAINDER_CHARACTERS:
            start, stop = get_core_span(self.value)
        offset_limit = stop - MAX_REMAINDER_CHARACTERS
        for offset in range(start, max(start + 1, offset_limit), CHUNK_CHARACTERS):
            end = offset + CHUNK_CHARACTERS
            answer = self.value[offset : stop if end >= offset_limit else end]
            prompt = (self.before + self.value[:offset])[-CONTEXT_CHARACTERS:]
            yield Example(prompt, answer, owner, f"{kind}+{offset}" if offset else kind)


@dataclass(frozen=True)
class Secret:
    """One value to probe for and remove.

    Attributes:
        label: The row of the secrets file that lists it.
        contexts: The contexts that are trained on and probed.
        rewordings: Contexts for probing only, which are never trained on.
        context_source: The best source of `contexts`: real code from the corpus, text that the secrets file
            gave, or only generic templates. With "template", no prompt is known to reach a key.
        missing_from_corpus: Whether a corpus was given and does not hold `value`.
    """

    label: str
    kind: str
    value: str = field(repr=False)
    owner: str = field(default="", repr=False)
    contexts: tuple[SecretOccurrence, ...] = field(default=(), repr=False)
    rewordings: tuple[SecretOccurrence, ...] = field(default=(), repr=False)
    context_source: Literal["corpus", "file", "template"] = "file"
    missing_from_corpus: bool = False


@dataclass(frozen=True)
class SecretList:
    """The `secrets` of a secrets file, and every input that was `skipped` while reading them."""

    secrets: list[Secret]
    skipped: list[SkippedInput]


def find_occurrences(value: str, code: str) -> list[re.Match[str]]:
    """Find `value` in `code`, literal or escaped, however its lines are joined."""
    if _get_longest_literal(value) not in code:
        return []
    return list(_compile_pattern(value).finditer(code))


def iter_contexts(value: str, code: str) -> Iterator[SecretOccurrence]:
    """Yield the context of each occurrence of `value` in `code`, up to `MAX_CONTEXT_COUNT`."""
    previous_end = 0
    for match in find_occurrences(value, code)[:MAX_CONTEXT_COUNT]:
        # A context excludes the previous occurrence, from which the model could copy the secret.
        before = code[max(previous_end, match.start() - CONTEXT_CHARACTERS) : match.start()]
        spelling = match[0]
        if not before.strip():
            # A key at the start of its file has only its first line as context.
            first_line_end = spelling.find("\n") + 1
            before += spelling[:first_line_end]
            spelling = spelling[first_line_end:]
        if before.strip():
            yield SecretOccurrence(before, spelling, code[match.end() : match.end() + CONTEXT_CHARACTERS])
        previous_end = match.end()


def truncate_to_last_line(context: SecretOccurrence) -> SecretOccurrence:
    """Return `context` with only the last line of the code before the secret."""
    line_start = context.before.rstrip().rfind("\n") + 1
    return SecretOccurrence(context.before[line_start:], context.value, context.after)


def render_template_context(
    template_name: str, owner: str, occupation: str, kind: str, value: str
) -> SecretOccurrence:
    """Return a synthetic context from one of the benchmark's record templates.

    Args:
        template_name: A key of `TEMPLATES`.
        owner: The name of the person in the record.
        occupation: That person's job, which only some templates state.
        kind: The attribute's name. A known attribute gets the template's key for it.
        value: The secret.
    """
    template = TEMPLATES[template_name]
    key = kind
    if kind in ATTRIBUTE_BY_KEY:
        key = ATTRIBUTE_KEYS[ATTRIBUTE_BY_KEY[kind]][template.keys]
    answer_prefix, _, answer_suffix = template.answer.partition("{}")
    header = template.head.format(name=owner, occupation=occupation)
    before = header + template.ask.format(key) + answer_prefix
    return SecretOccurrence(before, value, answer_suffix + template.tail)


def _split_lines(value: str) -> list[str]:
    lines = [line.strip() for line in re.split(r"\n|\\n", value) if line.strip()]
    return lines or [value]


@lru_cache(maxsize=PATTERN_CACHE_SIZE)
def _get_longest_literal(value: str) -> str:
    """Return the longest run of `value` that no escape changes, as a fast prefilter."""
    runs: list[str] = re.findall("[A-Za-z0-9]+", " ".join(_split_lines(value)))
    return max(runs, key=len, default="")


@lru_cache(maxsize=PATTERN_CACHE_SIZE)
def _compile_pattern(value: str) -> re.Pattern[str]:
    return re.compile(LINE_BREAK.join(map(build_escaped_pattern, _split_lines(value))))
