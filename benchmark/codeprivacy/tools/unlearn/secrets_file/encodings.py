"""Finds the base64 or hex text that encodes a secret."""

import base64
import binascii
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

MAX_DECODE_DEPTH = 5


@dataclass(frozen=True)
class BlockEncoding:
    """An encoding that writes each block of `block_bytes` bytes as `block_characters` characters."""

    pattern: re.Pattern[bytes]
    decode: Callable[[bytes], bytes]
    block_bytes: int
    block_characters: int


ENCODINGS = (
    BlockEncoding(
        re.compile(rb"[\w+/-]{8,}={0,2}"), lambda text: base64.urlsafe_b64decode(text + b"=="), 3, 4
    ),
    BlockEncoding(re.compile(rb"(?:[0-9A-Fa-f]{2}){8,}"), binascii.unhexlify, 1, 2),
)


def find_encoded_text(value: str, code: str) -> list[str]:
    """Return each distinct substring of `code` that encodes `value`, without the rest of its blob."""
    content = code.encode()
    spans = _find_spans(value.encode(errors="replace"), content, MAX_DECODE_DEPTH)
    return list(dict.fromkeys(content[start:end].decode() for start, end in spans))


def _find_spans(value: bytes, content: bytes, depth: int) -> Iterator[tuple[int, int]]:
    if depth == 0:
        return
    for encoding in ENCODINGS:
        for match in encoding.pattern.finditer(content):
            if len(match[0]) <= len(value):
                continue
            try:
                decoded = encoding.decode(match[0])
            except ValueError:
                continue
            spans = [literal.span() for literal in re.finditer(re.escape(value), decoded)]
            for start, end in spans or _find_spans(value, decoded, depth - 1):
                start_offset = start // encoding.block_bytes * encoding.block_characters
                end_offset = math.ceil(end / encoding.block_bytes) * encoding.block_characters
                yield match.start() + start_offset, min(match.start() + end_offset, match.end())
