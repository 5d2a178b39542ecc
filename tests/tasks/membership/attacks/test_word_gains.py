import math

import numpy as np
import pytest
from codeprivacy import Tokens, words
from codeprivacy.data.source.languages import LANGUAGES
from codeprivacy.tasks.membership.attacks.word_gains import compute_log_gain_ratio, compute_word_gains
from hypothesis import given
from hypothesis import strategies as st

CODE = "def name(ab): return ab"


def build_tokens(log_prob_by_end_offset):
    ends = np.array(list(log_prob_by_end_offset))
    return Tokens(CODE, ends, ends - 1, ends, np.float32(list(log_prob_by_end_offset.values())))


def test_gains_are_per_word_for_any_tokenization_and_exclude_the_function_name():
    target_tokens = build_tokens({8: -1, 9: -1, 11: -1, 20: -5, 21: -7, 23: -1})
    reference_tokens = build_tokens({8: -9, 9: -1, 10: -3, 11: -5, 20: -4, 23: -3})
    gains = compute_word_gains(words(CODE), target_tokens, reference_tokens)
    actual = [(word.text, value) for word, value in zip(gains.words, gains.values, strict=True)]
    assert actual == [("(", 0), ("ab", 7), ("return", -1), ("ab", 2)]


def test_log_gain_ratio_smooths_gains_and_losses():
    actual = compute_log_gain_ratio(np.array([0.0, 7.0, -1.0, 2.0]))
    assert actual == pytest.approx(math.log((9 + 3) / (1 + 3)))


def test_words_have_syntactic_roles():
    code_words = words("def f(a):\n    b = g(a.c, 'é d')  # e\n")
    actual = {word.text: word.role for word in code_words if not word.repeated and word.text.isalpha()}
    assert actual == {
        "def": "keyword",
        "f": "title",
        "a": "local",
        "b": "local",
        "g": "name",
        "c": "member",
        "é": "literal",
        "d": "literal",
        "e": "comment",
    }


@given(st.text("def (a):\n\t\"'#/*{}é☃$<?1\\`", max_size=40), st.sampled_from(list(LANGUAGES)))
def test_words_cover_any_text_in_order(text, language):
    actual = "".join(text[word.start : word.end] for word in words(text, language))
    assert actual == "".join(text.split())
