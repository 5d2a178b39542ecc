"""An attack on a generator that needs only its text output."""

from codeprivacy.core.validation import Positive
from codeprivacy.data.snippet import Snippet
from codeprivacy.tasks.membership.access.context import GenerativeContext
from codeprivacy.tasks.membership.access.generator import TextOutput
from codeprivacy.tasks.membership.attacks.continuation_overlap import (
    DEFAULT_NEW_TOKENS,
    compute_overlap,
    split_in_half,
)
from codeprivacy.tasks.membership.method import Scores, attack


@attack("completion")
def score_completion(
    model: TextOutput,
    context: GenerativeContext,
    queries: list[Snippet],
    *,
    max_new_tokens: Positive[int] = DEFAULT_NEW_TOKENS,
) -> Scores:
    """The overlap between a function's second half and a greedy continuation of its first half.

    `max_new_tokens` limits the continuation.
    """
    halves = [split_in_half(query.code) for query in queries]
    continuations = model.complete([prompt for prompt, _ in halves], max_new_tokens)
    return [
        compute_overlap(true_text, continuation, max_new_tokens).fraction
        for (_, true_text), continuation in zip(halves, continuations, strict=True)
    ]
