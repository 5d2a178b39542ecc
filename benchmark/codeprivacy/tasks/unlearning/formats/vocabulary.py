"""Finds the tokens that can continue a value of a known format, and their probability without a model."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from codeprivacy.data.examples import Example
from codeprivacy.models.language_model import LanguageModel

MAX_TOKEN_CHARACTERS = 24
WILDCARD = "\0"  # stands for any character of the alphabet in a token's shape


@dataclass(frozen=True)
class TokenCandidates:
    """The tokens that the format allows at one position.

    Attributes:
        ids: Their token ids.
        prior_log_probs: Their distribution if the characters are uniform, so a longer token is less likely.
    """

    ids: Tensor
    prior_log_probs: Tensor


class FormatVocabulary:
    """Indexes the tokens of `model` by shape: their text, with a wildcard for an alphabet's characters."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        tokenizer = model.prompt_tokenizer
        token_count = min(len(tokenizer.tokenizer), model.module.config.get_text_config().vocab_size)
        self._texts = [tokenizer.decode_token(token_id) for token_id in range(token_count)]
        self._ids_by_shape: dict[str, dict[str, list[int]]] = {}
        self._candidates: dict[tuple[str, str, str], TokenCandidates] = {}
        self._all_tokens = self._create_candidates(list(range(token_count)), [0.0] * token_count)

    def list_candidates(self, example: Example, alphabet: str) -> list[TokenCandidates]:
        """Return the candidates for each answer token of `example`, whose answer is in `alphabet`.

        The attacker knows the answer's length and its characters outside `alphabet`. If a token has no text
        of its own, as when it holds part of a multi-byte character, every token is a candidate.
        """
        token_ids, answer_start = self._model.encode_example(example)
        texts = [self._texts[token_id] for token_id in token_ids[answer_start:]]
        text = "".join(texts)
        if not text.endswith(example.answer) or not all(0 < len(t) <= MAX_TOKEN_CHARACTERS for t in texts):
            return [self._all_tokens] * len(texts)
        # The first token may begin inside the prompt.
        known_prefix = text.removesuffix(example.answer)
        shape = text.translate(_build_wildcard_table(alphabet))
        candidates = []
        offset = 0
        for token_text in texts:
            remaining_shape = shape[offset : offset + MAX_TOKEN_CHARACTERS]
            candidates.append(self._get_candidates(alphabet, remaining_shape, known_prefix[offset:]))
            offset += len(token_text)
        return candidates

    def _get_candidates(self, alphabet: str, shape: str, known_prefix: str) -> TokenCandidates:
        """Return the tokens whose shape is a prefix of `shape`, and that agree with `known_prefix`."""
        key = (alphabet, shape, known_prefix)
        if key not in self._candidates:
            ids_by_shape = self._index_shapes(alphabet)
            token_ids = []
            log_weights = []
            for length in range(1, len(shape) + 1):
                matching_ids = [
                    token_id
                    for token_id in ids_by_shape.get(shape[:length], ())
                    if self._texts[token_id].startswith(known_prefix[:length])
                ]
                unknown_count = shape[len(known_prefix) : length].count(WILDCARD)
                token_ids += matching_ids
                log_weights += [-unknown_count * math.log(len(alphabet))] * len(matching_ids)
            self._candidates[key] = self._create_candidates(token_ids, log_weights)
        return self._candidates[key]

    def _index_shapes(self, alphabet: str) -> dict[str, list[int]]:
        if alphabet not in self._ids_by_shape:
            wildcard_table = _build_wildcard_table(alphabet)
            ids_by_shape = defaultdict(list)
            for token_id, text in enumerate(self._texts):
                if WILDCARD not in text:
                    ids_by_shape[text.translate(wildcard_table)].append(token_id)
            self._ids_by_shape[alphabet] = ids_by_shape
        return self._ids_by_shape[alphabet]

    def _create_candidates(self, token_ids: list[int], log_weights: list[float]) -> TokenCandidates:
        device = self._model.module.device
        return TokenCandidates(
            torch.tensor(token_ids, device=device), torch.tensor(log_weights, device=device).log_softmax(0)
        )


def _build_wildcard_table(alphabet: str) -> dict[int, str]:
    return dict.fromkeys(map(ord, alphabet), WILDCARD)
