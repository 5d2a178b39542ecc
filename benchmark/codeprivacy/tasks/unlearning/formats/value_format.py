"""Infers the format of a secret from its text, and generates decoys of that format."""

import math
import re
import string
from dataclasses import dataclass
from typing import Self

from codeprivacy.core.hash_rng import HashRng

CHARACTER_CLASSES = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
HEX_ALPHABETS = (string.digits + "abcdef", string.digits + "ABCDEF")
MIN_HEX_LENGTH = 8  # a shorter value may lack the letters after f by chance
UNICODE_BLOCK_SIZE = 128
# Splits a value into characters, keeping each escaped line break whole.
UNIT_PATTERN = re.compile(r"\\[nr]|.", re.DOTALL)
DATE_PATTERN = re.compile(r"(?:19|20)\d\d([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:19|20)\d\d")
DATE_ENTROPY_BITS = math.log2(100 * 365)


@dataclass(frozen=True, repr=False)
class ValueFormat:
    """The values that differ from a secret only at its letters and digits.

    Attributes:
        units: The fixed text at each position, such as a separator, or None for a character of `alphabet`.
        alphabet: The union of the character classes that the secret uses.
        entropy_bits: log2 of the number of such values. For a date, only a century's valid dates count.
    """

    units: tuple[str | None, ...]
    alphabet: str
    entropy_bits: float

    @classmethod
    def infer(cls, value: str) -> Self:
        """Return the format of the non-empty `value`."""
        units = UNIT_PATTERN.findall(value)
        characters = [unit for unit in units if unit.isalnum()]
        alphabet = _infer_alphabet(characters)
        format_units = tuple(None if len(unit) == 1 and unit in alphabet else unit for unit in units)
        entropy_bits = format_units.count(None) * math.log2(len(alphabet))
        if DATE_PATTERN.fullmatch(value):
            entropy_bits = DATE_ENTROPY_BITS
        return cls(format_units, alphabet, entropy_bits)

    def generate_decoy(self, rng: HashRng) -> str:
        """Return a value of this format, with each character drawn uniformly by `rng`."""
        return "".join(unit or rng.choose(self.alphabet) for unit in self.units)


def _infer_alphabet(characters: list[str]) -> str:
    """Return the classes of the alphanumeric `characters`, or the ASCII symbols if there are none."""
    if not characters:
        return string.punctuation
    used_characters = set(characters)
    if len(characters) >= MIN_HEX_LENGTH and not used_characters <= set(string.digits):
        for alphabet in HEX_ALPHABETS:
            if used_characters <= set(alphabet):
                return alphabet
    classes = [members for members in CHARACTER_CLASSES if not used_characters.isdisjoint(members)]
    blocks = {ord(character) // UNICODE_BLOCK_SIZE for character in characters if not character.isascii()}
    for block in sorted(blocks):
        code_points = range(block * UNICODE_BLOCK_SIZE, (block + 1) * UNICODE_BLOCK_SIZE)
        classes.append("".join(filter(str.isalnum, map(chr, code_points))))
    return "".join(classes)
