import pytest
from codeprivacy.tasks.membership.datasets.pcsd import decode_code, decode_description
from codeprivacy.tasks.membership.datasets.readers import read_non_members
from support import SHARED, needs_shared


@pytest.mark.parametrize(
    ("encoded", "expected"),
    [
        ("'a DCTB b'", r"'a\tb'"),
        ("' DCTB  DCTB  DCSP x'", r"'\t\t x'"),
        ("' DCSP  DCTB '", r"' \t'"),
        ("'a DCSP DCQSDCTB DCSP b'", "'a DCTB b'"),
        ("'a DCSP DCQSDCSP DCSP b'", "'a DCSP b'"),
        ("'a DCSP DCQTDCNL DCSP b'", "'a DCNL b'"),
        ("'DCQSDCQS DCSP DCQTDCQT'", "'DCQS DCQT'"),
    ],
)
def test_string_literal_escapes_are_decoded(encoded, expected):
    assert decode_code(f"def f(): DCNL  DCSP return {encoded}") == f"def f():\n    return {expected}"


def test_description_quotes_and_newlines_are_decoded():
    assert decode_description(r"'The user\'s name. DCNL Not DCQTDCNL.'") == "The user's name.\nNot DCNL."


def test_description_has_no_whitespace_escapes():
    assert decode_description("'Set the DCSP field.'") == "Set the DCSP field."


@needs_shared
def test_published_samples_contain_no_escapes_after_decoding():
    functions = list(read_non_members("pcsd", (SHARED / "pcsd").glob("*declbodies*")))
    assert len(functions) == 4000
    for function in functions:
        for escape in ("DCNL", "DCSP", "DCTB"):
            assert escape not in function.code + function.doc
