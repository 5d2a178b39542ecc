"""A text with a model's log-probability of each of its tokens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type IntArray = NDArray[np.int64]


@dataclass(frozen=True)
class Tokens:
    """Arrays with one value for each token that the model predicts. Token i is `text[starts[i] : ends[i]]`.

    `means` and `deviations` are the moments of the log-probability under each predicted distribution.
    """

    text: str
    ids: IntArray
    starts: IntArray
    ends: IntArray
    log_probs: Float32Array
    means: Float32Array | None = None
    deviations: Float32Array | None = None

    @property
    def likelihood(self) -> float:
        """The mean log-probability of a token."""
        return float(self.log_probs.mean(dtype=float))
