"""A model's checkpoint: its config, tokenizer and weights, with an optional PEFT adapter."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer
from tokenizers.decoders import ByteLevel

from codeprivacy.core.files import write_atomically
from codeprivacy.core.validation import require
from codeprivacy.models.loading import load_pretrained, require_no_missing_weights, wrap_loading_errors
from codeprivacy.models.model_files import compute_model_files_hash, read_model_json, resolve_model_directory

HINT = "Pass the Hub id or directory of a causal language model, or of a PEFT adapter for one."
GENERIC_TOKENIZER_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
CONTEXT_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass(frozen=True)
class Checkpoint:
    """The files of a model. Only `load` and `save_derived_model` read its weights into memory.

    Attributes:
        name: The Hub id or path that the user specified.
        directory: The local directory of the model, or of the adapter's base model.
        adapter: The local directory of the PEFT adapter, if `name` is one.
    """

    name: str
    directory: Path
    adapter: Path | None

    @classmethod
    def find(cls, name: str, code_commit: str | None = None, hint: str = HINT) -> Self:
        """Return the checkpoint `name`, downloading it if necessary.

        Args:
            name: A local directory or a Hub id.
            code_commit: A Hub commit to download, including its Python files.
            hint: The last line of an error message.
        """
        extra_patterns = ("*.py",) if code_commit else ()
        directory = resolve_model_directory(name, code_commit, hint, extra_patterns)
        if (directory / "adapter_config.json").is_file():
            adapter_config = read_model_json(directory / "adapter_config.json")
            base_name = adapter_config.get("base_model_name_or_path", "")
            require(
                bool(base_name),
                f"the adapter {name} doesn't name its base model. "
                "Set base_model_name_or_path in its adapter_config.json.",
            )
            base_directory = resolve_model_directory(base_name, adapter_config.get("revision"), hint)
            return cls(name, base_directory, directory)
        require((directory / "config.json").is_file(), f"{name} has no config.json.\n{hint}")
        return cls(name, directory, None)

    @cached_property
    def revision(self) -> str:
        """A hash of the weights, config and tokenizer, which does not depend on `name`."""
        directories = [self.directory, self.adapter] if self.adapter else [self.directory]
        return compute_model_files_hash(directories)

    @property
    def commit(self) -> str | None:
        """The Hub commit, or None for a local model."""
        # The Hub cache names each snapshot directory after its commit.
        return None if Path(self.name).is_dir() else self.directory.name

    @cached_property
    def config(self) -> Any:
        """The config of the text decoder."""
        require(self.is_generator, f"{self.name} can't continue text.\n{HINT}")
        return self._full_config.get_text_config()

    @cached_property
    def is_generator(self) -> bool:
        """Whether the model is a decoder-only language model."""
        config = self._full_config
        with wrap_loading_errors(self.name, HINT) as transformers:
            has_masked_class = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
            has_causal_class = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or self._is_multimodal
        if not has_causal_class or config.is_encoder_decoder:
            return False
        # BERT-like architectures have a causal class too, which suits only a model trained as a decoder.
        return not has_masked_class or getattr(config, "is_decoder", False)

    @cached_property
    def tokenizer(self) -> Any:
        """The adapter's tokenizer if it has one, or else the model's."""
        directory = self.adapter if self.adapter and self._has_adapter_tokenizer else self.directory
        class_name = read_model_json(directory / "tokenizer_config.json").get("tokenizer_class")
        with wrap_loading_errors(self.name, HINT) as transformers:
            if class_name in GENERIC_TOKENIZER_CLASSES:
                # AutoTokenizer may use the architecture's default rules, which corrupts CodeQwen's code.
                tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(directory)
            else:
                tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        _restore_byte_level_rules(tokenizer, directory / "tokenizer.json")
        return tokenizer

    @property
    def architectures(self) -> list[str]:
        """The names of the model classes that the config lists."""
        return self._full_config.architectures or []

    @property
    def has_remote_code(self) -> bool:
        """Whether the config class is defined by Python code in the model's repository."""
        return "AutoConfig" in self.read_json_file("config.json").get("auto_map", {})

    @property
    def context_length(self) -> int | None:
        """The maximum number of tokens in a sequence, or None if the config states none."""
        rope_parameters = getattr(self.config, "rope_parameters", None) or {}
        if rope_parameters.get("rope_type") == "longrope":
            # One longer sequence would change the rotary embedding of every sequence in its batch.
            return rope_parameters["original_max_position_embeddings"]
        for key in CONTEXT_LENGTH_KEYS:
            if length := getattr(self.config, key, None):
                return length
        return None

    @property
    def eos_token_ids(self) -> frozenset[int]:
        """The end-of-sequence tokens of the tokenizer, the config and the generation config."""
        token_ids: set[int] = set()
        for value in (
            self.tokenizer.eos_token_id,
            getattr(self.config, "eos_token_id", None),
            self.read_json_file("generation_config.json").get("eos_token_id"),
        ):
            if isinstance(value, list):
                token_ids.update(value)
            elif value is not None:
                token_ids.add(value)
        return frozenset(token_ids)

    def read_json_file(self, filename: str) -> dict[str, Any]:
        """Return the content of the model's JSON file `filename`, which is empty if it does not exist."""
        return read_model_json(self.directory / filename)

    def create_untrained(self) -> Any:
        """Return the architecture that `load` returns, without reading its weights."""
        return self._model_class.from_config(deepcopy(self._full_config), trust_remote_code=False)

    def load(self, dtype: Any) -> Any:
        """Load the model on the CPU in `dtype`, with its adapter merged in."""
        # Some versions of transformers ignore the soft cap in any attention but `eager`.
        has_soft_cap = getattr(self._full_config.get_text_config(), "attn_logit_softcapping", None)
        with wrap_loading_errors(self.name, HINT) as transformers:
            model, loading_info = load_pretrained(
                self._model_class,
                self.directory,
                dtype=dtype,
                attn_implementation="eager" if has_soft_cap else None,
                output_loading_info=True,
            )
            require_no_missing_weights(self.name, loading_info["missing_keys"], HINT)
            if self.adapter:
                from codeprivacy.models.adapter_merging import merge_adapter

                token_count = len(self.tokenizer) if self._has_adapter_tokenizer else 0
                model = merge_adapter(model, self.adapter, token_count)
            for name, module in list(model.named_modules()):
                # GELUTanh computes the same function in one operation instead of eight.
                if type(module) is transformers.activations.NewGELUActivation:
                    model.set_submodule(name, transformers.activations.GELUTanh())
        return model.eval().requires_grad_(True)

    def save_derived_model(self, model: Any, output_directory: Path) -> None:
        """Save `model` to `output_directory` with the original tokenizer, processor and other weights."""
        from codeprivacy.models.saving import copy_prediction_heads, copy_processor_files

        if self._is_multimodal and not hasattr(model.config, "text_config"):
            model = self._wrap_text_model(model)
        with write_atomically(output_directory) as temporary_path:
            model.save_pretrained(temporary_path)
            self.tokenizer.save_pretrained(temporary_path)
            copy_processor_files(self.directory, temporary_path)
            copy_prediction_heads(self.directory, temporary_path, self.config.num_hidden_layers)

    @cached_property
    def _full_config(self) -> Any:
        with wrap_loading_errors(self.name, HINT) as transformers:
            return transformers.AutoConfig.from_pretrained(self.directory, trust_remote_code=False)

    @property
    def _has_adapter_tokenizer(self) -> bool:
        return self.adapter is not None and (self.adapter / "tokenizer_config.json").is_file()

    @cached_property
    def _is_multimodal(self) -> bool:
        """Whether the model wraps a causal language model together with an image encoder."""
        text_config = getattr(self._full_config, "text_config", None)
        with wrap_loading_errors(self.name, HINT) as transformers:
            return (
                type(self._full_config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
                and type(text_config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            )

    @cached_property
    def _model_class(self) -> Any:
        """The text-only class where there is one, unless the adapter was trained on the multimodal class."""
        with wrap_loading_errors(self.name, HINT) as transformers:
            if self._is_multimodal:
                if type(self._full_config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
                    return transformers.AutoModelForImageTextToText
                if self.adapter:
                    from codeprivacy.models.adapter_merging import targets_multimodal_wrapper

                    if targets_multimodal_wrapper(self.adapter):
                        return transformers.AutoModelForImageTextToText
            return transformers.AutoModelForCausalLM

    def _wrap_text_model(self, text_model: Any) -> Any:
        """Return the multimodal model with `text_model` as its language model."""
        with wrap_loading_errors(self.name, HINT) as transformers:
            wrapper = load_pretrained(
                transformers.AutoModelForImageTextToText, self.directory, dtype=text_model.dtype
            )
        if hasattr(wrapper.base_model.language_model, "lm_head"):
            wrapper.base_model.language_model = text_model
        else:
            wrapper.base_model.language_model = text_model.base_model
            wrapper.set_output_embeddings(text_model.get_output_embeddings())
        wrapper.config.text_config = text_model.config
        wrapper.config.tie_word_embeddings = (
            text_model.get_input_embeddings().weight is text_model.get_output_embeddings().weight
        )
        return wrapper


def _restore_byte_level_rules(tokenizer: Any, tokenizer_path: Path) -> None:
    """Undo a tokenizer class's replacement of the byte-level rules in `tokenizer_path`.

    GPT-2's class drops the digit splitting that StarCoder2 and SmolLM2 were trained with, and Llama's
    corrupts DeepSeek-Coder's code.
    """
    if not tokenizer_path.is_file() or not hasattr(tokenizer, "backend_tokenizer"):
        return
    saved_tokenizer = Tokenizer.from_file(str(tokenizer_path))
    if isinstance(saved_tokenizer.decoder, ByteLevel):
        for component in ("normalizer", "pre_tokenizer", "decoder"):
            setattr(tokenizer.backend_tokenizer, component, getattr(saved_tokenizer, component))
