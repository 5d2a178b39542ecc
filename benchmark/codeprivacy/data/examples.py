"""Prompt and answer pairs, for training and scoring."""

import re
from dataclasses import dataclass

from codeprivacy.data.snippet import Snippet

SIGNATURE_END_PATTERN = re.compile(r":\n(?=([ \t]+))")  # captures the body's indentation


@dataclass(frozen=True)
class Example:
    """One training or evaluation sequence.

    Attributes:
        prompt: The prefix, which losses ignore.
        answer: The continuation, whose tokens losses count.
        owner: The person whose secret the example contains, if any.
        attribute: The type of that secret.
    """

    prompt: str
    answer: str
    owner: str = ""
    attribute: str = ""


def build_code_example(snippet: Snippet, documented: bool) -> Example:
    """Return `snippet` as an example whose prompt is its first word, with its docstring if `documented`."""
    code = snippet.code
    if documented:
        code = SIGNATURE_END_PATTERN.sub(lambda match: f':\n{match[1]}"""{snippet.doc}"""\n', code, count=1)
    prompt_length = len(code.split()[0])
    return Example(code[:prompt_length], code[prompt_length:] + "\n")
