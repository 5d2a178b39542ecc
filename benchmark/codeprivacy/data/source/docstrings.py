"""Extracts documented functions from Python source. The source is parsed, never executed."""

import re
import textwrap
from collections.abc import Iterator

from tree_sitter import Node

from codeprivacy.data.snippet import Snippet
from codeprivacy.data.source.languages import parse_source

# Only statements contain definitions, and omitting expressions skips most of the tree.
CONTAINER_NODE_PATTERN = re.compile(r"module|block|.*_definition|(if|try|with|for|while)_statement|.*_clause")
PARAGRAPH_END_PATTERN = re.compile(r"\n\s*(?:\n|[:@]\w+.*:|>>>)")


def extract_documented_functions(source: bytes) -> Iterator[Snippet]:
    """Yield each function or method in `source` that has a docstring and a body, in source order."""
    source = source.replace(b"\r\n", b"\n")
    pending_nodes = [parse_source(source, "python")]
    while pending_nodes:
        node = pending_nodes.pop()
        if node.type == "function_definition" and (snippet := parse_documented_function(node, source)):
            yield snippet
        pending_nodes += [
            child for child in reversed(node.children) if CONTAINER_NODE_PATTERN.fullmatch(child.type)
        ]


def summarize_docstring(docstring: str) -> str:
    """Return the first paragraph of `docstring`, on one line."""
    first_paragraph = PARAGRAPH_END_PATTERN.split(docstring.strip(), maxsplit=1)[0]
    return " ".join(first_paragraph.split())


def parse_documented_function(function_node: Node, source: bytes) -> Snippet | None:
    """Return the snippet of `function_node` in `source`, or None unless it has a docstring and a body."""
    body = function_node.child_by_field_name("body")
    if function_node.has_error or body is None or body.named_child_count < 2:
        return None
    first_statement, second_statement = body.named_children[:2]
    if first_statement.type != "expression_statement":
        return None
    string_node = first_statement.children[0]
    if string_node.type != "string":
        return None
    docstring = source[string_node.children[0].end_byte : string_node.children[-1].start_byte].decode()
    line_start_byte = source.rfind(b"\n", 0, function_node.start_byte) + 1
    signature = source[line_start_byte : first_statement.start_byte]
    code = signature + source[second_statement.start_byte : body.end_byte]
    return Snippet(textwrap.dedent(code.decode()), summarize_docstring(docstring))
