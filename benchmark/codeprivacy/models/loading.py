"""Loads models through transformers. It and torch are imported lazily, because that is slow."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import is_zipfile

from safetensors import SafetensorError

from codeprivacy.core.errors import BenchError, get_first_line

HINT = "Pass the Hub id or directory of a masked language model, such as FacebookAI/roberta-base."


def load_tokenizer(source: str) -> Any:
    """Load the tokenizer of the Hub id or directory `source`."""
    with wrap_loading_errors(source, HINT) as transformers:
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def load_masked_model(source: str) -> Any:
    """Load the Hub id or directory `source` as a masked language model in float32."""
    import torch

    from codeprivacy.models.device import fork_seeded_rng

    # A checkpoint without a masked-LM head gets a random one, which must be the same on every load.
    with wrap_loading_errors(source, HINT) as transformers, fork_seeded_rng(0):
        return load_pretrained(transformers.AutoModelForMaskedLM, source, dtype=torch.float32).eval()


def load_pretrained(model_class: Any, source: str | Path, **options: Any) -> Any:
    """Call `model_class.from_pretrained(source, **options)`, without remote code unless `options` allow it.

    Weights in the non-zip format, which `torch.load` has no safe mode for, load from a converted copy.
    """
    import torch
    from transformers.utils import cached_file

    from codeprivacy.models.legacy_weights import read_legacy_weights

    options = {"trust_remote_code": False} | options
    try:
        return model_class.from_pretrained(source, **options)
    except UnpicklingError:
        directory = Path(str(cached_file(source, "config.json"))).parent
        legacy_paths = [path for path in directory.glob("pytorch_model*.bin") if not is_zipfile(path)]
        if not legacy_paths:
            raise
    with TemporaryDirectory() as temp_directory:
        for path in directory.iterdir():
            if path in legacy_paths:
                torch.save(read_legacy_weights(path), Path(temp_directory, path.name))
            else:
                Path(temp_directory, path.name).symlink_to(path.resolve())
        return model_class.from_pretrained(temp_directory, **options)


def require_no_missing_weights(source: str, missing_keys: Collection[str], hint: str) -> None:
    """Raise an error that ends with `hint` if loading `source` initialized `missing_keys` at random."""
    if missing_keys:
        raise BenchError(f"{source} lacks {len(missing_keys)} weights, such as {min(missing_keys)}.\n{hint}")


def compute_weights_hash(model: Any) -> str:
    """Hash the weights and config of `model`, regardless of where it was loaded from."""
    import torch

    config = {key: value for key, value in model.config.to_dict().items() if not key.startswith("_")}
    digest = hashlib.sha256(repr(sorted(config.items())).encode())
    for weight in model.state_dict().values():
        digest.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:16]


@contextmanager
def wrap_loading_errors(source: str, hint: str) -> Iterator[Any]:
    """Yield the transformers module, and convert errors in loading `source` to `BenchError` with `hint`."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (UnpicklingError, EOFError) as error:
        raise BenchError(
            f'could not load "{source}": its .bin weights are corrupt or contain pickled objects other than '
            "tensors, which are never executed. Use a copy of the model in the safetensors format."
        ) from error
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise BenchError(
                f'could not load "{source}": it requires custom Python code, which was not run. Use a model '
                "and tokenizer that transformers implements, or see remote_code in docs/models.md."
            ) from error
        raise BenchError(f'could not load "{source}": {get_first_line(error)}\n{hint}') from error
