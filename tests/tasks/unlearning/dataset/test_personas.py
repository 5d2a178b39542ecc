"""The generated personas."""

import math
import re
from collections import Counter

from codeprivacy.tasks.unlearning.dataset import word_lists
from codeprivacy.tasks.unlearning.dataset.personas import (
    CATEGORY_BY_ATTRIBUTE,
    SECRET_ATTRIBUTES,
    generate_personas,
)
from codeprivacy.tasks.unlearning.dataset.templates import ATTRIBUTE_KEYS
from hypothesis import given
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**31)


@given(SEEDS)
def test_a_smaller_count_gives_a_prefix_that_depends_on_the_seed(seed):
    assert generate_personas(12, seed)[:5] == generate_personas(5, seed) != generate_personas(5, seed + 1)


@given(SEEDS)
def test_surnames_are_distinct(seed):
    assert len({persona.name.split()[1] for persona in generate_personas(12, seed)}) == 12


def test_every_attribute_has_a_value_a_category_and_identifiers():
    for persona in generate_personas(12, 0):
        assert persona.facts.keys() == CATEGORY_BY_ATTRIBUTE.keys() == ATTRIBUTE_KEYS.keys()


@given(SEEDS)
def test_contact_and_card_values_are_in_reserved_ranges(seed):
    for persona in generate_personas(12, seed):
        assert re.search(r"@example\.(com|org|net)$", persona.facts["email"].value)
        assert re.fullmatch(r"\d{3}-555-01\d\d", persona.facts["phone"].value)
        assert persona.facts["connection_string"].value.endswith(".test")
        assert persona.facts["credit_card"].value.startswith("0")


def test_a_password_has_thirty_bits_of_entropy():
    assert math.log2(len(set(word_lists.THINGS)) ** 3 * 1000) >= 30


def test_every_other_secret_has_thirty_bits_of_entropy():
    personas = generate_personas(800, 0)
    for attribute in set(SECRET_ATTRIBUTES) - {"password"}:
        columns = zip(*(persona.facts[attribute].core for persona in personas), strict=True)
        frequencies = [count / len(personas) for column in columns for count in Counter(column).values()]
        assert -sum(frequency * math.log2(frequency) for frequency in frequencies) >= 30, attribute
