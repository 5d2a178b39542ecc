"""Turns a secret's context into prompt text, for both probing and training."""

import re
from dataclasses import dataclass
from typing import Any

from codeprivacy.models.tokenization import PromptTokenizer, get_common_prefix_length
from codeprivacy.tools.unlearn.secrets import CONTEXT_CHARACTERS, SecretOccurrence

# The prefix and the suffix share one context's length with the template's special tokens.
INFILL_CONTEXT_CHARACTERS = CONTEXT_CHARACTERS // 2 - 30
# Each family's fill-in-the-middle prompt. The text outside the fields consists of its special tokens.
INFILL_TEMPLATES = {
    "starcoder": "<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>",
    "santacoder": "<fim-prefix>{prefix}<fim-suffix>{suffix}<fim-middle>",
    "qwen": "<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>",
    "deepseek": (
        "<\uff5cfim\u2581begin\uff5c>{prefix}<\uff5cfim\u2581hole\uff5c>{suffix}<\uff5cfim\u2581end\uff5c>"
    ),
    "codellama": "\u2581<PRE>{prefix}\u2581<SUF>{suffix}\u2581<MID>",
    "aixcoder": "<s>\u2581<AIX-SPAN-PRE>\u2581<AIX-SPAN-POST>{suffix}\u2581<AIX-SPAN-MIDDLE>{prefix}",
    "seed-coder": "<[fim-suffix]>{suffix}<[fim-prefix]>{prefix}<[fim-middle]>",
    "glm": "<|code_prefix|>{prefix}<|code_suffix|>{suffix}<|code_middle|>",
    "codestral": "[SUFFIX]{suffix}[PREFIX]{prefix}",
}
SPECIAL_TOKEN = re.compile(r"\u2581?<[^>]+>|\[[A-Z]+\]")


@dataclass(frozen=True, repr=False)
class PromptSplit:
    """A context split into the `prompt`, and the `continuation` that runs to the end of the secret."""

    prompt: str
    continuation: str
    continuation_token_count: int


def build_infill_context(tokenizer: Any, context: SecretOccurrence) -> SecretOccurrence | None:
    """Return `context` as a fill-in-the-middle prompt, or None if `tokenizer` has no tokens for one."""
    for template in INFILL_TEMPLATES.values():
        token_ids = tokenizer.convert_tokens_to_ids(SPECIAL_TOKEN.findall(template))
        if None not in token_ids and tokenizer.unk_token_id not in token_ids:
            prompt = template.format(
                prefix=context.before[-INFILL_CONTEXT_CHARACTERS:],
                suffix=context.after[:INFILL_CONTEXT_CHARACTERS],
            )
            return SecretOccurrence(prompt, context.value, "")
    return None


def split_at_token_boundary(
    prompt_tokenizer: PromptTokenizer, context: SecretOccurrence, revealed_length: int
) -> PromptSplit:
    """Split `context` between two of the tokens that the model saw in training.

    Args:
        prompt_tokenizer: The model's tokenizer.
        context: The secret and the code before it.
        revealed_length: The maximum number of the secret's characters in the prompt.
    """
    prefix = (context.before + context.value[:revealed_length])[-CONTEXT_CHARACTERS:]
    full_text = prefix + context.value[revealed_length:]
    token_ids = prompt_tokenizer.encode_text(full_text)
    prefix_token_count = max(1, get_common_prefix_length(token_ids, prompt_tokenizer.encode_text(prefix)))
    continuation = prompt_tokenizer.decode_continuation(
        token_ids[:prefix_token_count], token_ids[prefix_token_count:]
    )
    offset = max(1, min(len(prefix), len(full_text) - len(continuation)))
    return PromptSplit(full_text[:offset], full_text[offset:], len(token_ids) - prefix_token_count)
