from itertools import combinations

import pytest
from codeprivacy.tasks.coding.metrics import compute_estimates, compute_pass_at_k
from hypothesis import given
from hypothesis import strategies as st


@given(st.integers(1, 8), st.data())
def test_pass_at_k_is_the_fraction_of_subsets_that_contain_a_pass(sample_count, data):
    pass_count = data.draw(st.integers(0, sample_count))
    k = data.draw(st.integers(1, sample_count))
    subsets = list(combinations(range(sample_count), k))
    expected = sum(min(subset) < pass_count for subset in subsets) / len(subsets)
    assert compute_pass_at_k(sample_count, pass_count, k) == pytest.approx(expected)


@pytest.mark.parametrize(("lines_per_function", "function_count"), [(1, 400), (16, 25)])
def test_lines_of_one_function_are_resampled_together(lines_per_function, function_count):
    examples = {
        "id": range(400),
        "unit": [index // lines_per_function for index in range(400)],
        "language": ["python"] * 400,
        "verdict": ["passed"] * 200 + ["wrong-answer"] * 200,
    }
    estimate = compute_estimates(examples)["pass_at_1"]
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * 0.5 / function_count**0.5, rel=0.15)
