"""The paper track's calibration models: a pretrained encoder, fine-tuned on non-members."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from codeprivacy.core.cache import get_or_build_directory
from codeprivacy.core.hashing import compute_short_hash, get_model_source_hash
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.inference.encoder import Encoder
from codeprivacy.models.device import get_device
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.models.loading import load_masked_model
from codeprivacy.tasks.membership.targets.pretraining import train_masked_lm

LEARNING_RATE = 5e-5
BATCH_SIZE = 32


def open_calibration_model(
    name: str, base: EncoderCheckpoint, get_texts: Callable[[], Sequence[str]], precision: str
) -> Encoder:
    """Return an encoder that is trained on first use, and cached for all targets with these non-members.

    Args:
        name: Its label in progress messages.
        base: The model to fine-tune.
        get_texts: Returns the training texts.
        precision: The precision of training and inference.
    """

    def load_model() -> Any:
        texts = get_texts()
        text_hashes = [compute_short_hash(text) for text in texts]
        hyperparameters = (base.max_tokens, encoder.precision, LEARNING_RATE, BATCH_SIZE)
        cache_key = compute_short_hash(
            base.checkpoint.revision, text_hashes, hyperparameters, get_model_source_hash()
        )
        model_directory = get_cache_directory("training") / f"calibration-{cache_key}"
        checkpoint_path = model_directory.with_suffix(".checkpoint")

        def train_and_save(output_directory: Path) -> None:
            model = base.load().to(get_device())
            train_masked_lm(
                model,
                encoder.tokenizer,
                encoder.tokenize(texts),
                learning_rate=LEARNING_RATE,
                batch_size=BATCH_SIZE,
                precision=encoder.precision,
                description=f"Training {name}",
                checkpoint_path=checkpoint_path,
            )
            model.save_pretrained(output_directory)

        get_or_build_directory(model_directory, train_and_save)
        checkpoint_path.unlink(missing_ok=True)
        return load_masked_model(str(model_directory))

    encoder = Encoder(name, load_model, base.load_tokenizer, precision)
    return encoder
