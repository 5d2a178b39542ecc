"""The `@unlearner` decorator."""

import pytest
from codeprivacy import BenchError, unlearner


@pytest.mark.parametrize(
    ("define_method", "message"),
    [
        (lambda: unlearner(lambda step: 0), "give the method a name"),
        (lambda: unlearner("x", rat=1), 'Did you mean "rate"'),
        (lambda: unlearner("x")(lambda a, b, c: 0), r"must take \(step\) or \(model, job\)"),
        (lambda: unlearner("x")(lambda step, *, rate=1: 0), "is a training setting"),
    ],
)
def test_an_invalid_declaration_is_rejected(define_method, message):
    with pytest.raises(BenchError, match=message):
        define_method()
