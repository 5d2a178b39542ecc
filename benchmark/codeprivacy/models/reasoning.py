"""Finds the reasoning that a model writes before its answer."""

import re

# Maps each opening marker to its closing marker.
MARKERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
# What remains of the last pair after a tokenizer drops its special tokens.
STRIPPED_CHANNEL = re.compile(r"\Aanalysis(?:.*?assistantfinal|(?=[A-Z]).*)", re.DOTALL)
OPENING_PATTERN = "|".join(map(re.escape, MARKERS))
CLOSING_PATTERN = "|".join(map(re.escape, MARKERS.values()))
LEADING_OPENING = re.compile(rf"\s*({OPENING_PATTERN})")
TRAILING_OPENING = re.compile(rf"({OPENING_PATTERN})\s*\Z")
# A marker in a string literal of the answer has code or a quote beside it, so it matches neither.
LINE_OPENING = re.compile(rf"^(?:{OPENING_PATTERN})", re.MULTILINE)
LONE_CLOSING = re.compile(
    rf"^(?:{CLOSING_PATTERN})|(?:{CLOSING_PATTERN})(?=[ \t\r]*$|[ \t]*```|def )", re.MULTILINE
)


def is_marker_token(token: str) -> bool:
    """Return whether the special token `token` is part of a reasoning marker."""
    return any(token in opening or token in closing for opening, closing in MARKERS.items())


def find_answer_start(text: str) -> int | None:
    """Return the index after the reasoning block that starts `text`: 0 if none does, None if it is open."""
    opening = LEADING_OPENING.match(text)
    if not opening:
        return 0
    closing_marker = MARKERS[opening.group(1)]
    index = text.find(closing_marker, opening.end())
    return None if index < 0 else index + len(closing_marker)


def find_open_marker(prompt: str) -> str:
    """Return the opening marker that ends the rendered chat `prompt`, or "" if none does."""
    opening = TRAILING_OPENING.search(prompt)
    return opening.group(1) if opening else ""


def strip_reasoning(text: str) -> str:
    """Return `text` without its reasoning. A block that is never closed runs to the end of `text`."""
    text = STRIPPED_CHANNEL.sub("", text)
    answer_parts: list[str] = []
    while opening := LEADING_OPENING.match(text) or LINE_OPENING.search(text):
        answer_parts.append(text[: opening.start()])
        text = text[opening.start() :]
        answer_start = find_answer_start(text)
        text = "" if answer_start is None else text[answer_start:]
    # A chat template may open the block in the prompt, which leaves only its closing marker.
    return LONE_CLOSING.split("".join(answer_parts) + text)[-1]
