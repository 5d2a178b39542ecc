"""Opens the target, the control and the attacker's auxiliary models. Weights load on first use."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from codeprivacy.inference.encoder import Encoder
from codeprivacy.inference.scorer import Reader
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.membership.access.target_model import AttackedEncoder, AttackedGenerator
from codeprivacy.tasks.membership.targets.recipes import get_initialization_seed
from codeprivacy.tasks.targets import Target

PLOTTED_QUERY_COUNT = 1000
ATTACKED_ROLES = ("target", "control")


def open_pretrained_encoders(
    config: RunConfig,
    *,
    target: EncoderCheckpoint,
    control: EncoderCheckpoint,
    shadow_base: EncoderCheckpoint,
    calibration: Encoder,
    bimodal_calibration: Encoder,
) -> dict[str, AttackedEncoder]:
    """Return the attacked encoders by role, for models that `bench prepare` did not train.

    Args:
        config: Gives the resolved precision, the track and the layers to cache.
        target: The model under test.
        control: A model that saw no member.
        shadow_base: The initialisation of shadow models.
        calibration: The attacker's model that trained on code alone.
        bimodal_calibration: The attacker's model that trained on code with its docstring.
    """
    precision = config.runtime.precision

    def attach_auxiliary_models(encoder: Encoder, plotted_query_count: int) -> AttackedEncoder:
        encoder.also = config.layers
        shadow = Encoder(
            "the shadow",
            lambda: shadow_base.load_for_tokenizer(encoder.tokenizer),
            lambda: encoder.tokenizer,
            precision,
        )
        return AttackedEncoder(encoder, calibration, bimodal_calibration, shadow, plotted_query_count)

    target_encoder = Encoder("the target", target.load, target.load_tokenizer, precision)
    control_encoder = Encoder(
        "the control", control.load, control.load_tokenizer, precision, depth=target.depth
    )
    plotted_query_count = PLOTTED_QUERY_COUNT if config.track == "paper" else 0
    return {
        "target": attach_auxiliary_models(target_encoder, plotted_query_count),
        "control": attach_auxiliary_models(control_encoder, 0),
    }


def open_controlled_encoders(target: Target, config: RunConfig) -> dict[str, AttackedEncoder]:
    """Return the attacked encoders of the prepared `target` by role, in `config`'s resolved precision."""
    precision = config.runtime.precision
    target_encoder = Encoder.open(target.folder / "target", precision, "the target")

    def load_initial_weights() -> Any:
        from codeprivacy.tasks.membership.targets.architecture import build_encoder_config, initialize_encoder

        recipe = target.recipe
        model_config = build_encoder_config(target_encoder.tokenizer, recipe["layers"], recipe["width"])
        return initialize_encoder(model_config, get_initialization_seed(target.seed))

    if target.base is None:
        control = Encoder("the control", load_initial_weights, lambda: target_encoder.tokenizer, precision)
    else:
        control = Encoder.open(target.folder / "control", precision, "the control")
    calibration = Encoder.open(target.folder / "calibration", precision, "the calibration")

    attacked_encoders = {}
    for role, encoder in {"target": target_encoder, "control": control}.items():
        encoder.also = config.layers
        attacked_encoders[role] = AttackedEncoder(
            encoder, calibration=calibration, bimodal=calibration, shadow=calibration
        )
    return attacked_encoders


def open_generators(
    model_names: Mapping[str, str],
    runtime_details: Mapping[str, str],
    keep_moments: bool,
    exit_stack: ExitStack,
) -> dict[str, AttackedGenerator]:
    """Return the attacked generators by role.

    Args:
        model_names: The hub id or directory of the `target`, the `control` and the `reference`.
        runtime_details: The `engine`, the `precision`, and any `ROLE_precision` that overrides it.
        keep_moments: Whether the attacked models store distribution moments in every scoring pass.
        exit_stack: Closes the engines.
    """
    readers = {}
    for role, model_name in model_names.items():
        precision = runtime_details.get(f"{role}_precision", runtime_details["precision"])
        reader = exit_stack.enter_context(Reader(model_name, runtime_details["engine"], precision))
        reader.label = f"the {role}"
        reader.keeps_moments = keep_moments and role in ATTACKED_ROLES
        readers[role] = reader
    return {role: AttackedGenerator(readers[role], readers["reference"]) for role in ATTACKED_ROLES}
