"""The scaling and soft cap that some architectures apply to the output of their head."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from codeprivacy.core.errors import BenchError
from codeprivacy.models.sequence_packing import compute_padded_states

MULTIPLIER_KEYS = ("logit_scale", "logits_scaling", "lm_head_multiplier", "output_multiplier")
SOFT_CAP_KEYS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")


@dataclass(frozen=True)
class LogitTransform:
    """Multiplies logits by `scale`, then bounds them by `soft_cap` with tanh."""

    scale: float = 1.0
    soft_cap: float | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        if self.scale != 1:
            logits = logits * self.scale
        if self.soft_cap:
            logits = torch.tanh(logits / self.soft_cap) * self.soft_cap
        return logits


@torch.no_grad()
def find_logit_transform(model: Any) -> LogitTransform:
    """Return the transform in the config of `model` that reproduces its forward pass."""
    config = model.config.get_text_config()
    scales = [getattr(config, key) for key in MULTIPLIER_KEYS if getattr(config, key, None)]
    # Granite divides by logits_scaling, and other architectures multiply by it.
    scales += [1 / scale for scale in scales]
    soft_caps = [getattr(config, key) for key in SOFT_CAP_KEYS if getattr(config, key, None)]
    token_ids = torch.tensor([[10, 11, 12]], device=model.device)
    head_output = model.get_output_embeddings()(compute_padded_states(model, token_ids.tolist()))
    expected = model(token_ids, use_cache=False).logits[0]
    for scale in [*scales, 1.0]:
        for soft_cap in [*soft_caps, None]:
            transform = LogitTransform(scale, soft_cap)
            actual = transform(head_output)
            if torch.allclose(actual, expected.to(actual.dtype), rtol=1e-3, atol=1e-3, equal_nan=True):
                return transform
    raise BenchError(
        f"{type(model).__name__} transforms its logits by more than a scale and a soft cap, which training "
        "and scoring do not support. Use an architecture that docs/models.md lists."
    )
