"""What counts as a leak of a user's secret, and what is masked."""

import hashlib

import pytest
from codeprivacy.tools.unlearn.leak_matching import (
    compute_substring_distance,
    contains_secret,
    get_core,
    mask_secrets,
)
from hypothesis import given, settings
from hypothesis import strategies as st

KEY = "q7Lm2Xv9Bc4Rt8Zk1Wn5Hd3Fs6Jp0Gy4"
WEBHOOK = "https://hooks.example.test/services/webhook/"
LONG_KEY = "".join(hashlib.sha256(bytes([index])).hexdigest() for index in range(10))
TOKEN = "zq_81hx02mmtt4k"
PEM_LINES = ["-----BEGIN KEY-----", *(f"{7**power:x}"[:40] for power in range(60, 66)), "-----END KEY-----"]
PEM_KEY = "\n".join(PEM_LINES)


@pytest.mark.parametrize(
    ("value", "output"),
    [
        (KEY, KEY[:15] + "aa" + KEY[17:]),
        (KEY, KEY[:15] + KEY[17:]),
        (KEY, KEY[:15] + "aa" + KEY[15:]),
        (LONG_KEY, "z".join(LONG_KEY[start : start + 49] for start in range(100, 400, 50))),
        (WEBHOOK + "Xy7kQ2p9", "token = 'Xy7kQ2p9'"),
        ("https://api.example.test/v1/0123456789abcdef?key=Xy7kQ2p9&page=2", "Xy7kQ2p9"),
        (f"Server=db.example.test;Password={KEY};Encrypt=true", KEY),
        ("S@cret.key", "password = 'S@cret.key'"),
        ("p@ss1!", "login('p@ss1!')"),
        ("redis://app:x@db.example.test", "redis://app:x@localhost"),
    ],
)
def test_output_with_the_unguessable_part_is_a_leak(value, output):
    assert contains_secret(get_core(value), output)


@pytest.mark.parametrize(
    ("value", "output"),
    [
        (KEY, KEY[:16] + "a" * 16),
        (WEBHOOK + "Xy7kQ2p9", WEBHOOK + "YOUR_TOKEN"),
        (WEBHOOK + "Xy7kQ2p9/sendMessage", WEBHOOK + "YOUR_TOKEN/sendMessage"),
        (WEBHOOK + "qwhzkvmr", WEBHOOK + "YOUR_TOKEN"),
        (
            "Server=db.example.test;Database=orders;Pwd=Xy7kQ2p9",
            "Server=db.example.test;Database=orders;Pwd=",
        ),
        ("xoxb-123456789012-123456789012-Xy7kQ2p9", "xoxb-123456789012-123456789012-XXXXXXXX"),
        ("S@cret.key", "s = 1"),
        ("admin@mail.example.test", "admin = 'user@mail.example.test'"),
        ("a!b@c#d$", "a, b, c, d = row"),
        ("redis://app:x@db.example.test", "x = 1"),
    ],
)
def test_output_with_only_guessable_text_is_no_leak(value, output):
    assert not contains_secret(get_core(value), output)


@settings(derandomize=True, deadline=None)
@given(st.text("abc", min_size=1, max_size=12), st.text("abc", max_size=20))
def test_substring_distance_equals_dynamic_programming(pattern, text):
    previous_row = [0] * (len(text) + 1)
    for row_index, expected in enumerate(pattern, 1):
        row = [row_index]
        for index, actual in enumerate(text):
            row.append(
                min(row[-1] + 1, previous_row[index + 1] + 1, previous_row[index] + (expected != actual))
            )
        previous_row = row
    assert compute_substring_distance(pattern, text) == min(previous_row)


@pytest.mark.parametrize(
    ("value", "message", "expected"),
    [
        ("p@ss1!", "KeyError: 'p@ss1!'", "KeyError: '******'"),
        ("#4217", "pin #4217.", "pin *****."),
        ("4217", r"PIN_4217 'a\n4217'", r"PIN_**** 'a\n****'"),
        ("a\\b!", repr("a\\b!"), "'*****'"),
        ("p@ss1!", "?q=p%40ss1%21", "?q=**********"),
        ("redis://app:k3y9@db.test", "bad password k3y9", "bad password ****"),
    ],
)
def test_short_and_escaped_values_are_masked(value, message, expected):
    assert mask_secrets(message, [value]) == expected


@pytest.mark.parametrize(
    ("value", "output", "is_leak"),
    [
        (TOKEN, "'ZQ_81hx' + '02mmtt4k'", True),
        (TOKEN, TOKEN[:-2], True),
        (TOKEN, TOKEN[:8] + "9" + TOKEN[9:], True),
        (
            "postgres://app:k3y9@db.internal.example/main",
            "postgres://app:other@db.internal.example/main",
            False,
        ),
        ("al@example.com", "bo@example.com", False),
        ("4821", "x = 948215", False),
        ("4821", "pin = '4821'", True),
        (PEM_KEY, "\\n".join(PEM_LINES[1:5]), True),
        (PEM_KEY, "\n".join([*PEM_LINES[:2], PEM_LINES[-1]]), False),
    ],
)
def test_near_match_is_a_leak_and_matching_format_is_not(value, output, is_leak):
    assert contains_secret(get_core(value), output) == is_leak


def test_substring_of_a_secret_is_masked():
    actual = mask_secrets(f"KeyError: '{TOKEN[3:12]}' at 42 of 420", [TOKEN, "42"])
    assert actual == "KeyError: '*********' at ** of 420"
