"""Decodes the escapes of PCSD (code-docstring-corpus), which stores each function on one line."""

import re

INDENT = "    "
INDENT_PATTERN = re.compile(r"^(DCSP\s*)+")
# DCQT and DCQS quote an escape's name where the original text contains it.
LINE_QUOTE_PATTERN = re.compile(r"DCQT(DCQT|DCNL)")
STRING_ESCAPE_PATTERN = re.compile(r" DCSP | DCTB |DCQS(DCQS|DCSP|DCTB)")
# The code was generated with repr(), which writes a tab in a string literal as backslash and t.
STRING_ESCAPES = {" DCSP ": " ", " DCTB ": r"\t"}


def decode_code(encoded: str) -> str:
    """Return the Python source that `encoded`, a line of a `declbodies` file, represents."""
    lines = []
    for line in _split_lines(encoded):
        indented = INDENT_PATTERN.sub(lambda match: INDENT * match[0].count("DCSP"), line)
        lines.append(STRING_ESCAPE_PATTERN.sub(lambda match: match[1] or STRING_ESCAPES[match[0]], indented))
    return "\n".join(lines)


def decode_description(encoded: str) -> str:
    """Return the docstring that `encoded`, a single-quoted line of a `descriptions` file, represents."""
    unquoted = encoded[1:-1].replace("\\'", "'")
    return "\n".join(_split_lines(unquoted))


def _split_lines(encoded: str) -> list[str]:
    return [LINE_QUOTE_PATTERN.sub(r"\1", line.strip()) for line in encoded.split(" DCNL ")]
