"""A masked language model's forward pass that computes logits only at selected positions."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from codeprivacy.models.batching import BATCH_TOKENS, batch_by_token_budget, pad_sequences
from codeprivacy.models.cpu_kernels import dispatch_to_onednn

MASK_OFFSETS = (0, 2, 1, 3)
MASK_STRIDE = len(MASK_OFFSETS)


def iter_masked_log_probs(
    model: Any, tokenizer: Any, sequences: Sequence[Tensor], rounds: int = MASK_STRIDE
) -> Iterator[dict[int, Tensor]]:
    """Yield batches of token log-probabilities, by sequence index. A token that was never masked has NaN.

    Args:
        model: A masked language model.
        tokenizer: Its tokenizer. Special tokens are never masked.
        sequences: The token ids of each text.
        rounds: The number of passes. Each masks every fourth token, from a different offset.
    """
    lengths = [len(token_ids) for token_ids in sequences]
    for batch in batch_by_token_budget(lengths, BATCH_TOKENS[model.device.type]):
        token_ids, is_real = pad_sequences([sequences[index] for index in batch], tokenizer.pad_token_id)
        is_maskable = is_real & ~torch.isin(token_ids, torch.tensor(tokenizer.all_special_ids))
        log_probs = torch.full(token_ids.shape, torch.nan)
        for offset in MASK_OFFSETS[:rounds]:
            is_masked = is_maskable & (torch.arange(token_ids.shape[1]) % MASK_STRIDE == offset)
            input_ids = token_ids.masked_fill(is_masked, tokenizer.mask_token_id)
            with torch.no_grad():
                _, logits = run_masked_forward(model, input_ids, is_real, is_masked)
            labels = token_ids[is_masked].to(logits.device)
            log_probs[is_masked] = -cross_entropy(logits.float(), labels, reduction="none").cpu()
        yield {index: row[: lengths[index]] for index, row in zip(batch, log_probs, strict=True)}


def run_masked_forward(
    model: Any, token_ids: Tensor, attention_mask: Tensor, is_selected: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each sequence's first hidden state, and the logits at the selected positions.

    Args:
        model: A masked language model.
        token_ids: A padded batch.
        attention_mask: False on the padding.
        is_selected: True at the positions that the head is applied to.
    """
    first_states = []

    def select_positions(_module: nn.Module, _inputs: object, output: Any) -> None:
        first_states.append(output.last_hidden_state[:, 0])
        output.last_hidden_state = output.last_hidden_state[is_selected][None]

    with model.base_model.register_forward_hook(select_positions), dispatch_to_onednn():
        output = model(input_ids=token_ids.to(model.device), attention_mask=attention_mask.to(model.device))
    return first_states[0], output.logits[0]
