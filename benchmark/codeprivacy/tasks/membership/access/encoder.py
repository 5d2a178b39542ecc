"""An attacker's interfaces to an encoder. The class that a method receives is its access level."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from codeprivacy.inference.embeddings import Embeddings
from codeprivacy.inference.encoder import Encoder
from codeprivacy.models.device import get_device


class GrayBox:
    """An embedding service for `encoder`: it takes texts, and returns token ids and last-layer vectors."""

    def __init__(self, encoder: Encoder) -> None:
        query_hashes: set[int] = set()

        # Only this closure references the encoder, so no attribute of this object exposes an inner layer.
        def embed_last_layer(texts: Sequence[str], tokens: bool) -> Embeddings:
            query_hashes.update(map(hash, texts))
            return encoder.embed(texts, tokens=tokens)

        self._embed_last_layer = embed_last_layer
        self._query_hashes = query_hashes

    def embed(self, texts: Sequence[str], *, tokens: bool = True) -> Embeddings:
        """Return the last-layer vectors of `texts`. `tokens=False` saves disk when only `.cls` is needed."""
        return self._embed_last_layer(texts, tokens)

    @property
    def queries(self) -> int:
        """The number of distinct texts sent so far, cache hits included."""
        return len(self._query_hashes)


class WhiteBox(GrayBox):
    """Full access to `encoder`: every layer, the tokenizer and the weights."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.encoder = encoder

    def embed(
        self, texts: Sequence[str], *, tokens: bool = True, layers: Sequence[int] = (-1,)
    ) -> Embeddings:
        """Return the vectors of `texts`.

        Args:
            texts: The inputs.
            tokens: Whether to store every token's vector, and not only `.cls`.
            layers: The layers whose vectors are concatenated. They count from 1, or backwards from -1.
        """
        self._query_hashes.update(map(hash, texts))
        return self.encoder.embed(texts, layers, tokens)

    def tokenize(self, texts: Sequence[str]) -> list[Tensor]:
        """Return the token ids of `texts`, as input for `weights()`. They count as queries."""
        self._query_hashes.update(map(hash, texts))
        return self.encoder.tokenize(texts)

    @property
    def depth(self) -> int:
        """The number of layers."""
        return self.encoder.depth

    def weights(self) -> Any:
        """Return a private float32 copy of the transformers model, with its masked-token head."""
        return self.encoder.load().to(get_device())
