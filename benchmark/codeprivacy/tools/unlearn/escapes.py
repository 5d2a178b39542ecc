"""Matches text in any of the escaped forms that source code uses."""

import re
from functools import cache
from html.entities import codepoint2name
from itertools import groupby

NAMED_ESCAPES = {"\t": ("\\t",), "\r": ("\\r",), " ": ("+",), "'": ("&apos;", "'\\''")}
# SQL, YAML and CSV double a quote, Compose doubles `$`, and format strings double `%` and braces.
DOUBLED_CHARACTERS = "'\"$%{}"


def build_escaped_pattern(text: str) -> str:
    """Return a regular expression that matches `text`, with each character literal or escaped."""
    parts = []
    for character, run in groupby(text):
        count = len(list(run))
        if character.isascii() and character.isalnum():
            parts.append(character * count)
        else:
            # One form for a whole run prevents exponential backtracking on repeated backslashes or quotes.
            forms = [f"(?:{form}){{{count}}}" for form in _list_forms(character)]
            parts.append(f"(?:{'|'.join(forms)})")
    return "".join(parts)


@cache
def _list_forms(character: str) -> tuple[str, ...]:
    """Return a pattern for each form of `character`. An escape precedes the literal that it starts with."""
    code_point = ord(character)
    utf8 = character.encode("utf-8", "surrogatepass")
    utf16 = character.encode("utf-16-be", "surrogatepass")
    numeric_forms = [
        "".join(rf"\\{{1,2}}u{unit}" for unit in utf16.hex(" ", 2).split()),
        "".join(rf"\\x{byte:02x}" for byte in utf8),
        "".join(rf"\\{byte:03o}" for byte in utf8),
        "".join(f"%{byte:02x}" for byte in utf8),
        rf"\\x{code_point:02x}",
        rf"\\U{code_point:08x}",
        rf"\\u\{{0*{code_point:x}\}}",
        f"&#0*{code_point};",
        f"&#x0*{code_point:x};",
    ]
    forms = [f"(?i:{form})" for form in dict.fromkeys(numeric_forms)]
    forms += map(re.escape, NAMED_ESCAPES.get(character, ()))
    if code_point in codepoint2name:
        forms.append(f"&{codepoint2name[code_point]};")
    # Three backslashes result from a string that was serialized twice.
    forms += [re.escape("\\" * count + character) for count in (3, 1, 0)]
    if character in DOUBLED_CHARACTERS:
        forms.append(re.escape(character * 2))
    return tuple(forms)
