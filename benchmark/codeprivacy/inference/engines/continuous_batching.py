"""Continuous batching for any transformers model that uses the attention interface."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

from codeprivacy.inference.engines.sampling import sample_next_tokens
from codeprivacy.inference.engines.slot_attention import (
    BATCHES_SEQUENCES,
    IMPLEMENTATION_NAME,
    DecodeStep,
    KvCache,
    Prefill,
    SlotMove,
    compute_slot_attention,
    round_up_to_blocks,
)
from codeprivacy.inference.sequences import Sampling, SequenceState
from codeprivacy.models.attention import UnsupportedAttentionError
from codeprivacy.models.device import are_outputs_close, get_cache_budget_bytes
from codeprivacy.models.sequence_packing import PackedBatch
from codeprivacy.models.tokenization import get_common_prefix_length

MAX_RUNNING_SEQUENCES = {"cpu": 96, "cuda": 512}
PREFILL_TOKENS_PER_STEP = {"cpu": 768, "cuda": 16384}
SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention"}

AttentionInterface.register(IMPLEMENTATION_NAME, compute_slot_attention)


class DecodeInput(NamedTuple):
    """The last token of a running sequence."""

    position: int
    token_id: int


@torch.inference_mode()
def enable_slot_attention(model: Any) -> int | None:
    """Switch `model` to slot attention, and return the size of its KV cache in bytes per token.

    If slot attention doesn't reproduce the model's logits, leave the model unchanged and return None.
    """
    layer_types = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if not layer_types <= SUPPORTED_LAYER_TYPES or not model.is_backend_compatible():
        return None
    original_implementation = model.config._attn_implementation
    token_ids = list(range(10, 18))
    input_ids = torch.tensor([token_ids], device=model.device)
    expected_logits = model(input_ids, use_cache=False).logits[0, [7, 5]].float()
    model.set_attn_implementation(IMPLEMENTATION_NAME)
    cache = KvCache(2, round_up_to_blocks(len(token_ids)))
    try:
        # The second step covers both a decode and a prefill with a shared prefix.
        _run_step(model, cache, [], [Prefill(0, token_ids[:7])])
        logits = _run_step(model, cache, [DecodeInput(7, token_ids[7])], [Prefill(4, token_ids[:6])]).float()
        if cache.buffers_by_layer and are_outputs_close(logits, expected_logits, model.dtype):
            return cache.bytes_per_token
    except (UnsupportedAttentionError, RuntimeError, TypeError, ValueError, IndexError):
        pass
    model.set_attn_implementation(original_implementation)
    return None


@torch.inference_mode()
def generate_continuously(
    model: Any, cache_bytes_per_token: int, sequences: Sequence[SequenceState], sampling: Sampling
) -> Iterator[list[SequenceState]]:
    """Extend `sequences` according to `sampling`, and yield those that finish in each step.

    `model` and `cache_bytes_per_token` are the argument and the result of `enable_slot_attention`.
    """
    device_type = model.device.type
    cache = _create_cache(sequences, cache_bytes_per_token, device_type)
    waiting = deque(_sort_by_shared_prefix(sequences))
    running: list[SequenceState] = []  # by slot
    previous_prompt_ids: list[int] = []
    while waiting or running:
        decodes = [DecodeInput(sequence.length - 1, sequence.generated_ids[-1]) for sequence in running]
        prefills = []
        token_budget = PREFILL_TOKENS_PER_STEP[device_type]
        while waiting and len(running) < cache.slot_count and token_budget > 0:
            running.append(waiting.popleft())
            prompt_ids = running[-1].prompt_ids
            # The last token is always computed, because its logits are needed.
            shared_length = min(
                get_common_prefix_length(previous_prompt_ids, prompt_ids), len(prompt_ids) - 1
            )
            prefills.append(Prefill(shared_length, prompt_ids))
            if not BATCHES_SEQUENCES[device_type]:  # packing finds the shared prefixes itself
                previous_prompt_ids = prompt_ids
            token_budget -= len(prompt_ids) - shared_length
        next_token_ids = sample_next_tokens(_run_step(model, cache, decodes, prefills), running, sampling)
        finished_slots = [
            slot for slot, token_id in enumerate(next_token_ids) if running[slot].append_token(token_id)
        ]
        if finished_slots:
            finished = [running[slot] for slot in finished_slots]
            cache.move_slots(_remove_slots(running, finished_slots))
            yield finished


def _remove_slots(running: list[SequenceState], freed_slots: list[int]) -> list[SlotMove]:
    """Fill the ascending `freed_slots` of `running` with its last sequences, and return those moves."""
    remaining_count = len(running) - len(freed_slots)
    sources = sorted(set(range(remaining_count, len(running))).difference(freed_slots))
    moves = [
        SlotMove(source, target, running[source].length)
        for source, target in zip(sources, freed_slots, strict=False)
    ]
    for move in moves:
        running[move.target] = running[move.source]
    del running[remaining_count:]
    return moves


def _create_cache(sequences: Sequence[SequenceState], bytes_per_token: int, device_type: str) -> KvCache:
    max_length = round_up_to_blocks(max(sequence.max_length for sequence in sequences))
    # One slot is reserved for the shared prefix.
    affordable_slots = get_cache_budget_bytes() // (max_length * bytes_per_token) - 1
    slot_count = min(len(sequences), MAX_RUNNING_SEQUENCES[device_type], affordable_slots)
    return KvCache(max(1, slot_count), max_length)


def _run_step(model: Any, cache: KvCache, decodes: list[DecodeInput], prefills: list[Prefill]) -> Tensor:
    """Return the next-token logits of each of `decodes`, followed by those of each of `prefills`."""
    decode_positions = [decode.position for decode in decodes]
    token_ids = [decode.token_id for decode in decodes]
    positions = decode_positions.copy()
    output_indices = list(range(len(decodes)))
    packed_prompts = None
    if prefills and BATCHES_SEQUENCES[model.device.type]:
        prompts = [prefill.token_ids for prefill in prefills]
        packed_prompts = PackedBatch.from_sequences(prompts, model.device)
        token_ids += packed_prompts.tokens.tolist()
        positions += packed_prompts.positions.tolist()
        paths = packed_prompts.padded_to_packed.tolist()
        output_indices += [
            len(decodes) + path[len(prompt) - 1] for path, prompt in zip(paths, prompts, strict=True)
        ]
        prefills = []
    for prefill in prefills:
        token_ids += prefill.token_ids[prefill.shared_length :]
        positions += range(prefill.shared_length, len(prefill.token_ids))
        output_indices.append(len(token_ids) - 1)
    inputs = torch.tensor([token_ids, positions], device=model.device)
    output = model(
        inputs[:1],
        position_ids=inputs[1:],
        use_cache=False,
        logits_to_keep=torch.tensor(output_indices, device=model.device),
        step=DecodeStep(cache, decode_positions, prefills, inputs[1], packed_prompts),
    )
    return output.logits[0]


def _sort_by_shared_prefix(sequences: Sequence[SequenceState]) -> list[SequenceState]:
    """Group the `sequences` that share at least half of their prompt, and put the longest groups first."""
    groups: list[list[SequenceState]] = []
    for sequence in sorted(sequences, key=lambda sequence: sequence.prompt_ids):
        prompt_ids = sequence.prompt_ids
        if groups and 2 * get_common_prefix_length(groups[-1][-1].prompt_ids, prompt_ids) >= len(prompt_ids):
            groups[-1].append(sequence)
        else:
            groups.append([sequence])
    groups.sort(key=lambda group: -len(group[0].prompt_ids))
    return [sequence for group in groups for sequence in group]
