"""Scores functions with a model behind an OpenAI-compatible server."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

from codeprivacy.core.cache import SqliteCache
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require
from codeprivacy.data.source.function_extractor import SourceFunction
from codeprivacy.data.source.repository import SkipLog
from codeprivacy.inference.openai_client import (
    MAX_ATTEMPTS,
    REQUEST_FORMATS,
    OpenAiClient,
    RequestFormat,
    RequestRejectedError,
    align_tokens,
)
from codeprivacy.tasks.membership.attacks.continuation_overlap import DEFAULT_NEW_TOKENS, split_in_half
from codeprivacy.tools.audit.endpoint_check import TOKEN_PROBABILITY_FORMAT, parse_continuation
from codeprivacy.tools.audit.models import LocalModel
from codeprivacy.tools.audit.sampling import CHARACTERS_PER_TOKEN
from codeprivacy.tools.audit.scorers import FunctionScore, score_by_continuations, score_by_token_gains

MAX_REJECTED_FRACTION = 0.1
RETRY_BUDGET_FRACTION = 0.1
TEXT_FORMAT = REQUEST_FORMATS[1]

type ConfirmCallback = Callable[[], bool]


@dataclass(frozen=True)
class RemoteEndpoint:
    """A server that receives the user's code.

    Attributes:
        client: Sends the requests, within its budget.
        request_format: The most informative request that the server accepts.
        confirm: Called before any code is sent. Nothing is sent unless it returns True.
    """

    client: OpenAiClient
    request_format: RequestFormat
    confirm: ConfirmCallback | None = None

    @property
    def _has_token_probabilities(self) -> bool:
        return self.request_format is TOKEN_PROBABILITY_FORMAT

    def _require_confirmation(self) -> None:
        require(self.confirm is None or self.confirm(), "none of your code was sent.")

    def _fetch_outputs(self, prompts: list[str], new_tokens: int) -> list[Any]:
        """Return the token scores or the continuation of each of `prompts`, or None if it was rejected."""
        client = self.client
        last_rejection = "its replies are empty, as when reasoning uses up the token limit"
        if self._has_token_probabilities:
            last_rejection = "its tokens are not those of the code"

        def request_responses(missing_prompts: list[str]) -> Iterator[dict[int, bytes]]:
            nonlocal last_rejection
            for index, response in client.iter_responses(self.request_format, missing_prompts, new_tokens):
                if isinstance(response, RequestRejectedError):
                    last_rejection = str(response)
                elif self._parse_response(missing_prompts[index], response) is not None:
                    yield {index: json.dumps(response).encode()}

        # Requests go in hash order, so a change of the model midway affects all groups equally.
        prompt_by_key = dict(sorted((compute_short_hash(prompt), prompt) for prompt in prompts))
        cache_name = compute_short_hash(
            client.url, client.model, self.request_format.access, new_tokens, list(prompt_by_key)
        )
        cache = SqliteCache.open("answers", cache_name)
        responses = cache.get_or_compute_many(prompt_by_key, request_responses, f"Querying {client.host}")
        outputs = [
            self._parse_response(prompt, json.loads(responses.get(compute_short_hash(prompt), b"null")))
            for prompt in prompts
        ]
        rejected_count = sum(output is None for output in outputs)
        require(
            rejected_count <= MAX_REJECTED_FRACTION * len(prompts),
            f"{client.host} gave no answer for {rejected_count} of {len(prompts)} excerpts: "
            f"{last_rejection}.",
        )
        # A model's name doesn't identify its weights, so the cache only serves to resume this audit.
        cache.path.unlink(missing_ok=True)
        return outputs

    def _parse_response(self, prompt: str, response: Any) -> Any:
        if self._has_token_probabilities:
            return align_tokens(prompt, response or [])
        return parse_continuation(self.request_format, prompt, response or "")


class RemoteModel(RemoteEndpoint):
    """A model that is audited through an API."""

    @property
    def attack(self) -> str:
        """The report's name for the strongest attack that this server allows."""
        return self.request_format.access

    def compute_group_limit(self, group_count: int) -> int:
        """Return the number of functions in each of `group_count` groups that the budget allows."""
        remaining_requests = self.client.budget - self.client.requests
        limit = int(remaining_requests * (1 - RETRY_BUDGET_FRACTION)) // group_count
        require(
            limit > 0, f"a budget of {self.client.budget} leaves no request for your code. Raise --budget."
        )
        return limit

    def score_functions(
        self, functions: list[SourceFunction], control: LocalModel, max_tokens: int, skipped: SkipLog
    ) -> list[FunctionScore]:
        """Return the score of each function that the server accepts.

        Args:
            functions: The functions of both groups.
            control: The local model that scores the same texts.
            max_tokens: The approximate number of tokens that are sent of each function.
            skipped: Receives the functions that the server rejects.
        """
        max_characters = int(CHARACTERS_PER_TOKEN * max_tokens)
        prefixes = [function.code[:max_characters] for function in functions]
        # A token has at least one character, so only the control's context length truncates here.
        texts = control.truncate_texts(prefixes, max_characters)
        prompts = texts if self._has_token_probabilities else [split_in_half(text)[0] for text in texts]
        self._confirm_upload(prompts)
        control_tokens = control.score_tokens(texts)
        outputs = self._fetch_outputs(prompts, max(DEFAULT_NEW_TOKENS, max_tokens // 2))

        is_accepted = [output is not None for output in outputs]
        for function, output in zip(functions, outputs, strict=True):
            if output is None:
                skipped.add("functions that the server refused", function)
        scorer = score_by_token_gains if self._has_token_probabilities else score_by_continuations
        return scorer(
            list(compress(functions, is_accepted)),
            list(compress(outputs, is_accepted)),
            list(compress(control_tokens, is_accepted)),
        )

    def generate_continuations(self, prompts: list[str], max_tokens: int) -> list[str]:
        """Continue each of `prompts` for `max_tokens` tokens. One beyond the budget gets ""."""
        affordable_count = (self.client.budget - self.client.requests) // MAX_ATTEMPTS
        continuations = [""] * len(prompts)
        for index, response in self.client.iter_responses(
            TEXT_FORMAT, prompts[:affordable_count], max_tokens
        ):
            if not isinstance(response, RequestRejectedError):
                continuations[index] = response
        return continuations

    def _confirm_upload(self, prompts: list[str]) -> None:
        character_count = sum(map(len, prompts))
        log_info(
            f"{self.client.host} gives {self.attack}. It will get {len(prompts):,} functions of your code: "
            f"about {character_count / CHARACTERS_PER_TOKEN:,.0f} tokens ({character_count:,} characters), "
            f"in at most {self.client.budget:,} requests."
        )
        self._require_confirmation()
