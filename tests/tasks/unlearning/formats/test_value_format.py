"""The inferred format of a secret, and its decoys."""

import math
import re
import string

import pytest
from codeprivacy.core.hash_rng import HashRng
from codeprivacy.tasks.unlearning.formats.value_format import ValueFormat
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("value", "expected_bits"),
    [
        ("4217", math.log2(10_000)),
        ("deadbeef01", 40),
        ("123e4567-e89b-12d3-a456-426614174000", 128),
        ("cafe", 4 * math.log2(26)),
        ("q7Lm2Xv9", 8 * math.log2(62)),
        ("1984-03-12", math.log2(36_500)),
        ("12.3.1984", math.log2(36_500)),
        ("!@#$", 4 * math.log2(len(string.punctuation))),
    ],
)
def test_entropy_counts_the_values_of_the_format(value, expected_bits):
    assert ValueFormat.infer(value).entropy_bits == pytest.approx(expected_bits)


@pytest.mark.parametrize(
    ("value", "pattern"),
    [
        ("+1 (555) 010-9999", r"\+\d \(\d{3}\) \d{3}-\d{4}"),
        (r"AB12CD\nZZ34", r"[A-Z\d]{6}\\n[A-Z\d]{4}"),
        ("пароль", r"[\u0400-\u047f]{6}"),
    ],
)
def test_decoy_keeps_the_separators_and_character_classes(value, pattern):
    decoy = ValueFormat.infer(value).generate_decoy(HashRng(0))
    assert decoy != value
    assert re.fullmatch(pattern, decoy)


@given(st.text(min_size=1, max_size=40))
def test_decoy_has_the_length_of_any_value(value):
    assert len(ValueFormat.infer(value).generate_decoy(HashRng(0))) == len(value)
