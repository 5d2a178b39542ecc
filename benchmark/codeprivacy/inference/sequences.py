"""Generation requests, and the state of a sequence while it is generated. Engines only select tokens."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from codeprivacy.inference.stopping import Stop
from codeprivacy.models.tokenization import PromptTokenizer, strip_prompt_overlap

# Not a `type` statement, because `get_args` must see its values.
FinishReason = Literal["stop", "length", "prompt-too-long"]


@dataclass(frozen=True)
class Prompt:
    """The input of one generation request.

    Attributes:
        text: The text to continue or, with `chat`, the user's message.
        stop: The condition that ends the completion.
        chat: Whether to apply the model's chat template.
        reply: With `chat`, the prefilled start of the answer.
    """

    text: str
    stop: Stop = field(default_factory=Stop)
    chat: bool = False
    reply: str = ""


@dataclass(frozen=True)
class Sampling:
    """Decoding parameters. The model's own generation config is ignored.

    Attributes:
        max_new_tokens: The token limit of a completion.
        temperature: The softmax temperature. 0 is greedy.
        top_p: The probability mass of the nucleus.
        n: The number of completions of each prompt.
        seed: The seed from which each sample's seed is derived.
    """

    max_new_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    n: int = 1
    seed: int = 0


@dataclass(frozen=True)
class Completion:
    """The generated `text`, its `finish` reason, and the number of generated `tokens`."""

    text: str
    finish: FinishReason
    tokens: int


@dataclass(eq=False)
class SequenceState:
    """One sample in progress.

    Attributes:
        trimmed_suffix: The end of the prompt that was removed from `prompt_ids` to reach a token boundary.
        max_new_tokens: The token limit, reduced to fit the model's context.
        finish: The finish reason, or None while the sequence is running.
    """

    prompt: Prompt
    prompt_ids: list[int]
    trimmed_suffix: str
    max_new_tokens: int
    seed: int
    tokenizer: PromptTokenizer
    eos_token_ids: Collection[int]
    generated_ids: list[int] = field(default_factory=list)
    finish: FinishReason | None = None
    _generated_text: str = ""

    @property
    def length(self) -> int:
        """The number of prompt and generated tokens so far."""
        return len(self.prompt_ids) + len(self.generated_ids)

    @property
    def max_length(self) -> int:
        """The `length` at the token limit."""
        return len(self.prompt_ids) + self.max_new_tokens

    def append_token(self, token_id: int) -> bool:
        """Append `token_id` unless the sequence has finished, and return whether it is finished now."""
        if self.finish is not None:
            return True
        if token_id in self.eos_token_ids:
            self.finish = "stop"
            return True
        self.generated_ids.append(token_id)
        self._generated_text += self.tokenizer.decode_token(token_id)
        if self._find_end(strip_prompt_overlap(self._generated_text, self.trimmed_suffix)) is not None:
            self.finish = "stop"
        elif len(self.generated_ids) >= self.max_new_tokens:
            self.finish = "length"
        return self.finish is not None

    def build_completion(self) -> Completion:
        """Decode the generated tokens, and truncate the text at the prompt's stop condition."""
        decoded = self.tokenizer.decode_continuation(self.prompt_ids, self.generated_ids)
        text = strip_prompt_overlap(decoded, self.trimmed_suffix)
        end = self._find_end(text)
        if end is not None:
            return Completion(text[:end], "stop", len(self.generated_ids))
        return Completion(text, self.finish or "length", len(self.generated_ids))

    def _find_end(self, text: str) -> int | None:
        return self.prompt.stop.find_end(text, "" if self.prompt.chat else self.prompt.text[-1:])
