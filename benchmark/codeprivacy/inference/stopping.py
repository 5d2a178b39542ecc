"""The stop condition of a completion, which is the same on every engine."""

import re
from dataclasses import dataclass

from codeprivacy.models.reasoning import find_answer_start

FIRST_LINE_PATTERN = re.compile(r"\s*\S[^\n]*\n")
# Comments and strings are matched too, so that braces inside them don't count.
BRACE_PATTERN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|(["'])(?:\\.|(?!\1)[^\\\n])*\1?|`[^`]*`?|[{}]""", re.DOTALL
)


@dataclass(frozen=True)
class Stop:
    """Ends a completion at the earliest of these conditions.

    Attributes:
        strings: End before any of these.
        line: Whether to end after the first non-blank line.
        braces: The number of braces that the prompt leaves open. End after they are closed.
    """

    strings: tuple[str, ...] = ()
    line: bool = False
    braces: int = 0

    def find_end(self, text: str, prompt_tail: str = "") -> int | None:
        """Return the length of `text` to keep, or None if generation should continue.

        A stop string may start in `prompt_tail`. No condition applies inside a leading reasoning block.
        """
        answer_start = find_answer_start(text)
        if answer_start is None:
            return None
        if answer_start == 0:
            return self._find_end(text, prompt_tail)
        # The line breaks that separate the answer from the reasoning belong to neither.
        answer = text[answer_start:].lstrip("\r\n")
        end = self._find_end(answer, "")
        return None if end is None else len(text) - len(answer) + end

    def _find_end(self, text: str, prompt_tail: str) -> int | None:
        joined = prompt_tail + text
        ends = []
        for string in self.strings:
            search_start = max(0, len(prompt_tail) - len(string) + 1)
            offset = joined.find(string, search_start)
            if offset >= 0:
                ends.append(max(0, offset - len(prompt_tail)))
        if self.line and (line := FIRST_LINE_PATTERN.match(text)):
            ends.append(line.end())
        if self.braces and (brace_end := find_closing_brace(text, self.braces)):
            ends.append(brace_end)
        return min(ends, default=None)


def find_closing_brace(code: str, depth: int) -> int | None:
    """Return the index in `code` just past the brace that closes `depth` open braces, or None."""
    if "}" in code:
        for match in BRACE_PATTERN.finditer(code):
            depth += {"{": 1, "}": -1}.get(match.group(), 0)
            if depth == 0:
                return match.end()
    return None


AFTER_PYTHON_FUNCTION = Stop(("\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif", "\n```"))
