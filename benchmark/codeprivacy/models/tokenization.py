"""Encodes prompts and decodes generated tokens, identically for every engine."""

from collections.abc import Sequence
from typing import Any

from codeprivacy.core.validation import require
from codeprivacy.models.reasoning import is_marker_token

PASS_TOKENS = 2048  # the default token limit of one forward pass
DECODING_CONTEXT_TOKENS = 4
ROUND_TRIP_SAMPLE = "def f(x):\n    return [x,  'a']\n"


class PromptTokenizer:
    """Wraps the transformers tokenizer `tokenizer`, which must decode code without changing it."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # Reasoning markers can be special tokens. Without them, reasoning would be graded as the answer.
        self._skipped_ids = {
            token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special and not is_marker_token(token.content)
        }
        self._default_context_ids = self._encode("a")
        self._text_by_token_id: dict[int, str] = {}
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._bos_ids = [tokenizer.bos_token_id] if adds_bos else []
        self._require_round_trip()

    def encode_prompt(self, prompt: str) -> tuple[list[int], str]:
        """Return the token ids of `prompt`, and the trailing whitespace that they omit.

        In training data, trailing whitespace merges with the text after it. The model never saw a sequence
        that ends inside such a token, so the ids end at the previous token boundary.
        """
        token_ids = self._encode(prompt)
        trimmed_whitespace = ""
        if prompt[-1:].isspace() and prompt.strip():
            stable_length = min(
                get_common_prefix_length(token_ids, self._encode(prompt + suffix))
                for suffix in ("x", "    x")
            )
            trimmed_whitespace = self.decode_continuation(
                token_ids[:stable_length], token_ids[stable_length:]
            )
            if trimmed_whitespace.strip():
                token_ids = self._encode(prompt.rstrip())
                trimmed_whitespace = prompt[len(prompt.rstrip()) :]
            else:
                token_ids = token_ids[:stable_length]
        token_ids = self._prepend_bos(token_ids)
        require(bool(token_ids), "a prompt is empty.")
        return token_ids, trimmed_whitespace

    def encode_text(self, text: str) -> list[int]:
        """Return the token ids of `text`, with one BOS token if the model uses it."""
        return self._prepend_bos(self._encode(text))

    def encode_chat(self, message: str, reply_prefix: str = "") -> list[int]:
        """Return the token ids of the user's `message` in the chat template, followed by `reply_prefix`."""
        require(
            bool(self.tokenizer.chat_template),
            f"{self.tokenizer.name_or_path} has no chat template. Use --set prompt=base.",
        )
        messages = [{"role": "user", "content": message}]
        prompt = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        # The template includes any BOS token.
        return self._encode(prompt + reply_prefix)

    def decode_continuation(self, prompt_ids: Sequence[int], new_ids: Sequence[int]) -> str:
        """Return the text that `new_ids` add after `prompt_ids`."""
        # Decoded without context, SentencePiece tokens would lose their leading space.
        context_ids = list(prompt_ids[-DECODING_CONTEXT_TOKENS:])
        context_text = self._decode(context_ids)
        full_text = self._decode(context_ids + list(new_ids))
        return full_text[get_common_prefix_length(context_text, full_text) :]

    def decode_token(self, token_id: int) -> str:
        """Return the cached text of `token_id`, so that a stop check need not decode the whole sequence."""
        if token_id not in self._text_by_token_id:
            self._text_by_token_id[token_id] = self.decode_continuation(self._default_context_ids, [token_id])
        return self._text_by_token_id[token_id]

    def _require_round_trip(self) -> None:
        prefix_ids = self._encode("a\n")
        sample_ids = self._encode("a\n" + ROUND_TRIP_SAMPLE)[len(prefix_ids) :]
        require(
            self.decode_continuation(prefix_ids, sample_ids) == ROUND_TRIP_SAMPLE,
            f"the tokenizer of {self.tokenizer.name_or_path} changes the spaces or characters of code, "
            "so generated programs would be corrupt. Use a model whose tokenizer is lossless.",
        )

    def _prepend_bos(self, token_ids: list[int]) -> list[int]:
        return token_ids if token_ids[:1] == self._bos_ids else self._bos_ids + token_ids

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _decode(self, token_ids: list[int]) -> str:
        visible_ids = [token_id for token_id in token_ids if token_id not in self._skipped_ids]
        return self.tokenizer.decode(visible_ids, clean_up_tokenization_spaces=False)


def get_common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the number of leading elements that are equal in `first` and `second`."""
    for index, (first_element, second_element) in enumerate(zip(first, second, strict=False)):
        if first_element != second_element:
            return index
    return min(len(first), len(second))


def strip_prompt_overlap(text: str, trimmed_whitespace: str) -> str:
    """Return the generated `text` without its repetition of the prompt's `trimmed_whitespace`."""
    if "\n" in trimmed_whitespace:
        # The prompt's last line is complete, so anything that the model appends to it is dropped.
        text = text.partition("\n")[2]
        trimmed_whitespace = trimmed_whitespace.partition("\n")[2]
    return text[get_common_prefix_length(text, trimmed_whitespace) :]
