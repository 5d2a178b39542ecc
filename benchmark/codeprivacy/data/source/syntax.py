"""Splits a function into words, and labels each with its syntactic role."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from tree_sitter import Node

from codeprivacy.data.source.languages import LANGUAGES, parse_source

Role = Literal["title", "local", "member", "name", "literal", "comment", "keyword", "punctuation"]
RENAMEABLE_ROLES = ("title", "local", "name")
MEMBER_FIELDS = ("attribute", "property", "field", "method")
NAME_NODE_PATTERN = re.compile(r".*identifier|name|constant|.*_variable|simple_symbol|hash_key_symbol")
LITERAL_NODE_PATTERN = re.compile(
    r".*string.*|.*literal|integer|float|number|regex.*|heredoc.*|escape_sequence"
)
FUNCTION_NODE_PATTERN = re.compile(r".*(function|method|constructor).*")
BINDING_NODE_PATTERN = re.compile(r".*(parameter|parameters|pattern|pattern_list|declarator)")
WORD_PATTERN = re.compile(r"\w+|[^\w\s]+")


class Word(NamedTuple):
    """A run of alphanumeric characters or of punctuation.

    Attributes:
        text: The characters.
        start: The offset of the first character in the code.
        end: The offset after the last character.
        role: The syntactic role. "title" is the function's name.
        repeated: Whether the same text occurs earlier in the function.
    """

    text: str
    start: int
    end: int
    role: Role
    repeated: bool


def words(code: str, language: str = "python") -> list[Word]:
    """Split a function into words, in order, with only whitespace between them.

    Args:
        code: The source of the function, which may have syntax errors.
        language: The programming language of `code`.
    """
    code_words = []
    seen_texts = set()
    for start, end, role in _iter_role_spans(code, language):
        for match in WORD_PATTERN.finditer(code, start, end):
            text = match[0]
            code_words.append(Word(text, match.start(), match.end(), role, text in seen_texts))
            seen_texts.add(text)
    return code_words


def rename_identifiers(code: str, names: Mapping[str, str], language: str = "python") -> str:
    """Rename variables or the function. Members, strings and comments are unchanged.

    Args:
        code: The source of the function.
        names: The new name of each identifier to rename.
        language: The programming language of `code`.
    """
    segments = []
    offset = 0
    for word in words(code, language):
        if word.text in names and word.role in RENAMEABLE_ROLES:
            segments += [code[offset : word.start], names[word.text]]
            offset = word.end
    return "".join([*segments, code[offset:]])


def _iter_role_spans(code: str, language: str) -> Iterator[tuple[int, int, Role]]:
    """Yield the start, end and role of consecutive spans that cover `code`."""
    preamble = LANGUAGES[language].preamble
    # With one byte per character, the parser's byte offsets equal character offsets.
    ascii_source = re.sub(r"[^\x00-\x7f]", "x", preamble + code).encode()
    offset = 0
    for node, role in _iter_leaves(parse_source(ascii_source, language)):
        start = node.start_byte - len(preamble)
        end = node.end_byte - len(preamble)
        # Text that no leaf covers is the content of a string.
        yield offset, start, "literal"
        yield max(offset, start), end, role
        offset = max(offset, end)
    yield offset, len(code), "literal"


def _iter_leaves(root: Node) -> Iterator[tuple[Node, Role]]:
    pending_nodes = [(root, "", "")]
    has_title = False
    while pending_nodes:
        node, parent_type, field_name = pending_nodes.pop()
        if node.child_count and "comment" not in node.type:
            children = [
                (child, node.type, node.field_name_for_child(index) or "")
                for index, child in enumerate(node.children)
            ]
            pending_nodes += reversed(children)
            continue
        role = _classify_leaf(node, parent_type, field_name)
        if (
            not has_title
            and role != "punctuation"
            and field_name in ("name", "declarator")
            and FUNCTION_NODE_PATTERN.fullmatch(parent_type)
        ):
            role = "title"
            has_title = True
        yield node, role


def _classify_leaf(node: Node, parent_type: str, field_name: str) -> Role:
    if "comment" in node.type:
        return "comment"
    if node.is_named and NAME_NODE_PATTERN.fullmatch(node.type):
        if field_name in MEMBER_FIELDS or (parent_type == "keyword_argument" and field_name == "name"):
            return "member"
        is_assigned = field_name == "left" and re.search("assignment|for", parent_type)
        is_bound = is_assigned or BINDING_NODE_PATTERN.fullmatch(parent_type)
        return "local" if is_bound and field_name not in ("type", "value") else "name"
    if (
        node.is_named
        and LITERAL_NODE_PATTERN.fullmatch(node.type)
        and not node.type.endswith(("start", "end"))
    ):
        return "literal"
    return "keyword" if (node.text or b"")[:1].isalpha() else "punctuation"
