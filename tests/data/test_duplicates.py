import pytest
from codeprivacy import Snippet
from codeprivacy.data.duplicates import deduplicate_snippets

CODE = "def total(rows):\n    s = 0\n    for row in rows:\n        s += row.price * row.count\n    return s"
ORIGINAL = Snippet(CODE, "Adds it up.")
UNRELATED = Snippet("def no(x):\n    return not x", "Negates.")


@pytest.mark.parametrize(
    "duplicate",
    [
        pytest.param(Snippet(CODE.replace("    ", "\t"), "Other words."), id="reindented"),
        pytest.param(Snippet(CODE.replace("total", "amount"), "Yet other words."), id="renamed"),
        pytest.param(Snippet("def f(a, b): return a + b", "adds it UP"), id="same-docstring"),
    ],
)
def test_only_the_duplicate_is_removed(duplicate):
    assert deduplicate_snippets([ORIGINAL, duplicate, UNRELATED]) == [ORIGINAL, UNRELATED]
