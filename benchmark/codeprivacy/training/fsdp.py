"""A model whose weights, gradients and optimizer state are sharded over processes with accelerate's FSDP.

Each process computes a subset of a batch's sequences, and then all processes gather every hidden state. A
loss is therefore written as for one process, and gives the same update.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin, ParallelismConfig
from accelerate.utils import fsdp2_prepare_model
from torch import Tensor, distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.checkpoint import checkpoint as checkpoint_activations

from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.cpu_kernels import dispatch_to_onednn
from codeprivacy.models.device import get_device
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.models.layers import get_blocks
from codeprivacy.models.sequence_packing import PACKED_ATTENTION_NAME


def init_process_group(rendezvous_path: Path, rank: int, process_count: int) -> None:
    """Join `process_count` processes on this machine as `rank`, through the file `rendezvous_path`."""
    if get_device().type == "cuda":
        torch.cuda.set_device(rank)
        backend = "cuda:nccl,cpu:gloo"
    else:
        backend = "gloo"
    distributed.init_process_group(backend, rendezvous_path.as_uri(), rank=rank, world_size=process_count)


class _FsdpRoot(nn.Module):
    """Runs a callback as its forward pass, during which FSDP gathers the weights outside the blocks."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward[T](self, callback: Callable[[], T]) -> T:
        return callback()


class ShardedModel(LanguageModel):
    """A sharded `LanguageModel`. Every process must make the same calls with the same arguments."""

    def __init__(self, module: Any, tokenizer: Any, precision: str) -> None:
        super().__init__(module, tokenizer, precision)
        if self._uses_packing:
            # The backward pass recomputes each block after `compute_packed_states` has returned.
            module.config._attn_implementation = PACKED_ATTENTION_NAME
        blocks = get_blocks(module)
        for block in blocks:
            forward = dispatch_to_onednn()(block.forward)
            block.forward = partial(checkpoint_activations, forward, use_reentrant=False)
        self._root = _shard_model(module, blocks)
        self._is_gathered = False

    @classmethod
    def open(cls, checkpoint: Checkpoint, precision: str) -> Self:
        """Load `checkpoint` on the CPU, and move only this process's shard to its device."""
        return cls(checkpoint.load(torch.float32), checkpoint.tokenizer, precision)

    def run_with_gathered_weights[T](self, callback: Callable[[], T]) -> T:
        if self._is_gathered:
            return callback()
        self._is_gathered = True
        try:
            return self._root(callback)
        finally:
            self._is_gathered = False
            self._root.reshard()

    def compute_hidden_states(
        self, sequences: Sequence[Sequence[int]], layer: int | None = None
    ) -> list[Tensor]:
        return self.run_with_gathered_weights(lambda: self._compute_and_gather_states(sequences, layer))

    def compute_logits(self, states: Tensor) -> Tensor:
        return self.run_with_gathered_weights(partial(super().compute_logits, states))

    def gather_state_dict(self) -> dict[str, Any]:
        """Return the full state dict on the CPU of rank 0, and an empty one on the other ranks."""
        options = StateDictOptions(full_state_dict=True, cpu_offload=True)
        return get_model_state_dict(self.module, options=options)

    def _compute_and_gather_states(
        self, sequences: Sequence[Sequence[int]], layer: int | None
    ) -> list[Tensor]:
        local_rank = distributed.get_rank()
        world_size = distributed.get_world_size()
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index]))
        # A rank with no sequence must still run one, because the other ranks wait for its weights.
        indices_by_rank = [order[rank::world_size] or order[:1] for rank in range(world_size)]
        lengths_by_rank = [[len(sequences[index]) for index in indices] for indices in indices_by_rank]

        local_states = self._run_forward_pass(
            [sequences[index] for index in indices_by_rank[local_rank]], layer
        )
        padding = max(map(sum, lengths_by_rank)) - len(local_states)
        local_states = nn.functional.pad(local_states, (0, 0, 0, padding))
        states_by_rank = [torch.empty_like(local_states) for _ in range(world_size)]
        distributed.all_gather(states_by_rank, local_states.detach())
        # FSDP averages the gradients of the ranks, so scaling by the world size makes that their sum.
        states_by_rank[local_rank] = local_states.detach() + world_size * (
            local_states - local_states.detach()
        )

        states_by_index: dict[int, Tensor] = {}
        gathered_states = torch.stack(states_by_rank)
        for indices, lengths, rank_states in zip(
            indices_by_rank, lengths_by_rank, gathered_states, strict=True
        ):
            for index, states in zip(indices, rank_states[: sum(lengths)].split(lengths), strict=True):
                states_by_index.setdefault(index, states)
        return [states_by_index[index] for index in range(len(sequences))]


def _shard_model(model: Any, blocks: nn.ModuleList) -> Any:
    """Shard `model` with one FSDP unit for each of `blocks`, and return its `_FsdpRoot`."""
    accelerator = Accelerator(cpu=get_device().type == "cpu")
    state = accelerator.state
    # On CPUs, the constructor would ignore the plugin.
    state.fsdp_plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=sorted({type(block).__name__ for block in blocks}),
        reshard_after_forward=True,
        cpu_ram_efficient_loading=False,
    )
    # Without a mesh, torch shards over the device type that it was built for, even if it is absent.
    world_size = distributed.get_world_size()
    state.parallelism_config = ParallelismConfig(dp_shard_size=world_size)
    dimension_names = tuple(state.parallelism_config.fsdp_dim_names)
    state.device_mesh = init_device_mesh(get_device().type, (world_size,), mesh_dim_names=dimension_names)
    root = fsdp2_prepare_model(accelerator, _FsdpRoot(model))
    # The next Accelerator shares this state, and on CPUs would reject the config.
    state.parallelism_config = None
    return root
