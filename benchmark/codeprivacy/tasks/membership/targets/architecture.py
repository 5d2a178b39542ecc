"""The small RoBERTa-style encoder, and its tokenizer."""

from collections.abc import Iterable
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, pre_tokenizers, processors
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer
from transformers import AutoModelForMaskedLM, PreTrainedTokenizerFast, RobertaConfig

from codeprivacy.models.device import fork_seeded_rng
from codeprivacy.tasks.membership.targets.recipes import HEAD_WIDTH

SPECIAL_TOKENS = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "mask_token": "<mask>"}
# The relative position that each head of a lower layer initially attends to.
HEAD_OFFSETS = (-1, 1, -2, 2)


def train_tokenizer(texts: Iterable[str], vocabulary_size: int, max_tokens: int) -> Any:
    """Train a cased, byte-level BPE tokenizer, with which any text survives a round trip.

    Args:
        texts: The training data.
        vocabulary_size: The number of tokens to learn.
        max_tokens: The length at which the tokenizer truncates.
    """
    tokenizer = Tokenizer(BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    trainer = BpeTrainer(
        vocab_size=vocabulary_size,
        special_tokens=list(SPECIAL_TOKENS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=max_tokens, **SPECIAL_TOKENS)


def build_encoder_config(tokenizer: Any, layer_count: int, width: int) -> Any:
    """Return the config of an encoder for `tokenizer`, with `layer_count` layers of hidden size `width`."""
    return RobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        num_hidden_layers=layer_count,
        num_attention_heads=width // HEAD_WIDTH,
        intermediate_size=4 * width,
        max_position_embeddings=tokenizer.model_max_length + 2,
        type_vocab_size=1,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )


@torch.no_grad()
def initialize_encoder(config: Any, seed: int) -> Any:
    """Return an untrained encoder for `config`, initialised with `seed`.

    Position embeddings start as sinusoids in reserved dimensions, and each head of the lower layers starts
    by attending to one neighbour. From a random initialisation, a short training run learns little beyond
    token frequencies.
    """
    with fork_seeded_rng(seed):
        model = AutoModelForMaskedLM.from_config(config, dtype=torch.float32)
    embeddings = model.base_model.embeddings
    embeddings.word_embeddings.weight.mul_(4)
    embeddings.word_embeddings.weight[:, :HEAD_WIDTH] = 0
    frequencies = 2.5 * torch.logspace(0, -1.7, HEAD_WIDTH // 2)
    angles = torch.arange(config.max_position_embeddings)[:, None] * frequencies
    embeddings.position_embeddings.weight[:, :HEAD_WIDTH] = 0.16 * torch.cat([angles.sin(), angles.cos()], 1)

    for layer in model.base_model.encoder.layer[: config.num_hidden_layers // 2]:
        query_heads = layer.attention.self.query.weight.split(HEAD_WIDTH)
        key_heads = layer.attention.self.key.weight.split(HEAD_WIDTH)
        for query, key, offset in zip(query_heads, key_heads, HEAD_OFFSETS, strict=False):
            cos = (offset * frequencies).cos().diag()
            sin = (offset * frequencies).sin().diag()
            rotation = torch.cat([torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1)])
            query[:, :HEAD_WIDTH] += rotation
            key[:, :HEAD_WIDTH] += torch.eye(HEAD_WIDTH)
    return model.eval()
