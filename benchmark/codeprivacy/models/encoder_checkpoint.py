"""Loads pretrained encoders, including those of encoder-decoders, with their original input format."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import AddedToken
from tokenizers.processors import TemplateProcessing

from codeprivacy.core.validation import require
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import fork_seeded_rng
from codeprivacy.models.loading import load_pretrained, require_no_missing_weights, wrap_loading_errors

HINT = "Pass the Hub id or directory of an encoder, such as FacebookAI/roberta-base."
UNIXCODER_MODE_TOKEN = "<encoder-only>"
ROBERTA_RESERVED_POSITIONS = 2


@dataclass(frozen=True)
class EncoderCheckpoint:
    """A checkpoint that is used as an encoder.

    Attributes:
        checkpoint: The model's files.
        max_tokens: The length that inputs are truncated to.
        remote_code: If not empty, the model's Python files are run. For a Hub model, it is their commit.
    """

    checkpoint: Checkpoint
    max_tokens: int
    remote_code: str = ""

    @classmethod
    def find(cls, name: str, max_tokens: int, remote_code: str = "") -> Self:
        """Find the Hub id or directory `name` and validate its config, without loading weights.

        `max_tokens` and `remote_code` set the attributes. A model without custom code ignores `remote_code`.
        """
        code_commit = "" if Path(name).is_dir() else remote_code
        require(
            not code_commit or re.fullmatch(r"[0-9a-f]{40}", code_commit) is not None,
            f"remote_code is {remote_code!r}, but must be the 40 characters of the commit of {name} "
            "whose code you have reviewed.",
        )
        checkpoint = Checkpoint.find(name, hint=HINT)
        require(not checkpoint.adapter, f"{name} is an adapter. Merge it into its base model first.")
        has_tokenizer_code = "auto_map" in checkpoint.read_json_file("tokenizer_config.json")
        if checkpoint.has_remote_code or (remote_code and has_tokenizer_code):
            require(
                bool(remote_code),
                f"{name} requires custom Python code. Review it, then allow it with --set remote_code=COMMIT "
                "(remote_code=yes for a directory).",
            )
            encoder = cls(Checkpoint.find(name, code_commit or None, HINT), max_tokens, remote_code)
        else:
            encoder = cls(checkpoint, max_tokens)
        require(encoder.depth > 0, f"{name} has no layers.\n{HINT}")
        return encoder

    @cached_property
    def config(self) -> Any:
        """The config of the encoder alone."""
        return getattr(self._full_config, "encoder", None) or self._full_config

    @property
    def depth(self) -> int:
        """The number of encoder layers."""
        return self.config.num_hidden_layers

    @property
    def has_masked_lm_head(self) -> bool:
        """Whether the checkpoint was saved with its masked-LM head."""
        return any(name.endswith("ForMaskedLM") for name in self._full_config.architectures or ())

    def load(self, weights: bool = True) -> Any:
        """Load the encoder in float32, with a masked-LM head if its architecture has one.

        Args:
            weights: If false, return the whole architecture on the meta device, including any decoder.
        """
        # A checkpoint without a masked-LM head gets a random one, which must be the same on every load.
        with wrap_loading_errors(self.checkpoint.name, HINT) as transformers, fork_seeded_rng(0):
            model_class = self._select_model_class(transformers)
            if not weights:
                with torch.device("meta"):
                    return model_class.from_config(self._full_config, **self._remote_code_options)
            # The warning about unused heads is irrelevant, and missing weights are checked below.
            verbosity = transformers.logging.get_verbosity()
            transformers.logging.set_verbosity_error()
            try:
                model, loading_info = load_pretrained(
                    model_class,
                    self.checkpoint.directory,
                    dtype=torch.float32,
                    output_loading_info=True,
                    **self._remote_code_options,
                )
            finally:
                transformers.logging.set_verbosity(verbosity)
        # Embeddings depend on neither heads nor decoders.
        missing_keys = [
            key
            for key in loading_info["missing_keys"]
            if re.search(r"\.\d+\.|embeddings", key) and "decoder" not in key
        ]
        require_no_missing_weights(self.checkpoint.name, missing_keys, HINT)
        if self._full_config.is_encoder_decoder:
            model = model.get_encoder()
        return model.eval()

    def load_tokenizer(self) -> Any:
        """Load the tokenizer, which truncates to `max_tokens` or to the model's limit if that is lower."""
        options = self._remote_code_options
        # transformers 5 fails on special tokens that are described by JSON objects, as CodeT5's are.
        token_map = self.checkpoint.read_json_file("special_tokens_map.json")
        special_tokens = [
            AddedToken(**token)
            for token in token_map.get("additional_special_tokens", [])
            if isinstance(token, dict)
        ]
        if special_tokens:
            options["additional_special_tokens"] = special_tokens
        with wrap_loading_errors(self.checkpoint.name, HINT) as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.checkpoint.directory, **options)

        position_count = getattr(self.config, "max_position_embeddings", self.max_tokens)
        if "roberta" in self.config.model_type:
            position_count -= ROBERTA_RESERVED_POSITIONS
        tokenizer.model_max_length = min(self.max_tokens, tokenizer.model_max_length, position_count)
        if UNIXCODER_MODE_TOKEN in tokenizer.get_vocab():
            prefix = [tokenizer.cls_token, UNIXCODER_MODE_TOKEN, tokenizer.sep_token]
            tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
                single=[*prefix, "$A", tokenizer.sep_token],
                special_tokens=list(zip(prefix, tokenizer.convert_tokens_to_ids(prefix), strict=True)),
            )
        return tokenizer

    def load_for_tokenizer(self, tokenizer: Any) -> Any:
        """Load the encoder with embeddings for the vocabulary of `tokenizer`.

        A token that the original vocabulary lacks gets the mean embedding of its subwords.
        """
        model = self.load()
        original_tokenizer = self.load_tokenizer()
        original_vocabulary = original_tokenizer.get_vocab()
        new_vocabulary = tokenizer.get_vocab()
        if new_vocabulary == original_vocabulary:
            return model

        vocabulary_size = max(new_vocabulary.values()) + 1
        token_texts = tokenizer.batch_decode([[token_id] for token_id in range(vocabulary_size)])
        subword_ids = list(original_tokenizer(token_texts, add_special_tokens=False)["input_ids"])
        token_by_id = {token_id: token for token, token_id in new_vocabulary.items()}
        for token_id, token in token_by_id.items():
            if token in original_vocabulary:
                subword_ids[token_id] = [original_vocabulary[token]]

        offsets = torch.tensor([0, *accumulate(map(len, subword_ids[:-1]))])
        flat_ids = torch.tensor(list(chain.from_iterable(subword_ids)))
        original_embeddings = model.get_input_embeddings().weight.data
        mean_embeddings = torch.nn.functional.embedding_bag(flat_ids, original_embeddings, offsets)
        model.resize_token_embeddings(vocabulary_size, mean_resizing=False).weight.data.copy_(mean_embeddings)
        return model

    @cached_property
    def _full_config(self) -> Any:
        with wrap_loading_errors(self.checkpoint.name, HINT) as transformers:
            return transformers.AutoConfig.from_pretrained(
                self.checkpoint.directory, **self._remote_code_options
            )

    @property
    def _remote_code_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"trust_remote_code": bool(self.remote_code)}
        if self.remote_code and self.checkpoint.commit:
            # Code that the model imports from another repository is pinned to the same commit.
            options["code_revision"] = self.remote_code
        return options

    def _select_model_class(self, transformers: Any) -> Any:
        if self._full_config.is_encoder_decoder:
            return transformers.AutoModelForSeq2SeqLM
        if type(self._full_config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            return transformers.AutoModelForMaskedLM
        return transformers.AutoModel
