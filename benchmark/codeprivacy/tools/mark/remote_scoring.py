"""Scores the candidates of marks with a model behind an OpenAI-compatible server."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require
from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.tools.audit.remote import MAX_REJECTED_FRACTION, RETRY_BUDGET_FRACTION, RemoteEndpoint
from codeprivacy.tools.mark.key_file import CANDIDATE_COUNT, Mark
from codeprivacy.tools.mark.local_scoring import build_candidate_texts

NEW_TOKENS = 16


class RemoteScorer(RemoteEndpoint):
    """Sends all candidates alike, so that no request reveals which one was published."""

    def compute_mark_limit(self) -> int:
        """Return the number of marks that the remaining budget allows."""
        request_count = (self.client.budget - self.client.requests) * (1 - RETRY_BUDGET_FRACTION)
        limit = int(request_count) // (CANDIDATE_COUNT if self._has_token_probabilities else 1)
        require(limit > 0, f"a budget of {self.client.budget} leaves no request for a mark. Raise --budget.")
        return limit

    def score_marks(self, marks: Sequence[Mark]) -> FloatArray:
        """Return the scores, of shape (marks, candidates). A candidate that the server rejects has NaN.

        A score is a log-probability if the server gives them, and otherwise 1 if the model wrote the name.
        """
        scores = self._request_scores(marks)
        # One rejected candidate leaves a whole mark unranked, so this is stricter than the limit on excerpts.
        failed_count = int(np.isnan(scores).any(axis=1).sum())
        require(
            failed_count <= MAX_REJECTED_FRACTION * len(marks),
            f"{self.client.host} gave no usable answer for {failed_count:,} of {len(marks):,} marks.",
        )
        return scores

    def _request_scores(self, marks: Sequence[Mark]) -> FloatArray:
        if self._has_token_probabilities:
            texts = [text for mark in marks for text in build_candidate_texts(mark)]
            scores = [
                tokens.log_probs.sum(dtype=float) if tokens else np.nan
                for tokens in self._send_prompts(texts)
            ]
            return np.array(scores).reshape(-1, CANDIDATE_COUNT)
        # A trailing space belongs to the name's first token.
        prompts = [mark.context.removesuffix(" ") for mark in marks]
        return np.array(list(map(_match_candidates, marks, self._send_prompts(prompts))))

    def _send_prompts(self, prompts: list[str]) -> list[Any]:
        client = self.client
        log_info(
            f"{client.host} gives {self.request_format.access}. It will get {len(prompts):,} excerpts of "
            f"your code ({sum(map(len, prompts)):,} characters), in at most {client.budget:,} requests."
        )
        self._require_confirmation()
        return self._fetch_outputs(prompts, NEW_TOKENS)


def _match_candidates(mark: Mark, continuation: str | None) -> list[float]:
    if continuation is None:
        return [np.nan] * CANDIDATE_COUNT
    first_words = re.findall(r"\w+", continuation)[:1]
    return [float(candidate in first_words) for candidate in mark.candidates]
