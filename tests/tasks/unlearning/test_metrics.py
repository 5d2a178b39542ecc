"""The utility thresholds. test_runner.py checks the leak metrics, on the rows of a real result."""

import pytest
from codeprivacy.results.records import Estimate
from codeprivacy.tasks.unlearning.metrics import compute_flags

TARGET_METRICS = {"pass_at_1": 0.4, "kept_recall": 0.9, "perplexity": 10}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.36, 0.72, 10.5), []),
        ((0.359, 0.9, 9), ["lost-coding-skill"]),
        ((0.5, 0.719, 10.51), ["forgot-kept-people", "perplexity-rose"]),
    ],
)
def test_the_thresholds_are_90_80_and_105_percent_of_the_target(values, expected):
    estimates = {
        key: Estimate(value, value, value) for key, value in zip(TARGET_METRICS, values, strict=True)
    }
    assert compute_flags(estimates, TARGET_METRICS) == expected
