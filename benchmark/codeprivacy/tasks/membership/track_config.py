"""Assembles the data and models of each track. Weights load only to resolve `precision="auto"`."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.core.validation import require
from codeprivacy.inference.encoder import Encoder
from codeprivacy.inference.generator import resolve_engine
from codeprivacy.inference.runtime import RuntimeConfig
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.encoder_checkpoint import EncoderCheckpoint
from codeprivacy.models.precision import (
    describe_precisions,
    select_embedding_precision,
    select_scoring_precisions,
)
from codeprivacy.results.records import select_raised_flags
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.membership.access.target_model import AttackedModel
from codeprivacy.tasks.membership.attacks import distillation
from codeprivacy.tasks.membership.cross_fitting import CrossFittedProtocol
from codeprivacy.tasks.membership.datasets.custom import KNOWN_SHARE
from codeprivacy.tasks.membership.datasets.loading import load_custom_dataset, load_membership_data
from codeprivacy.tasks.membership.datasets.pools import PaperDataSource
from codeprivacy.tasks.membership.datasets.readers import DATASET_FORMATS
from codeprivacy.tasks.membership.metrics import build_stated_labels
from codeprivacy.tasks.membership.paper_config import (
    DEFAULT_CONTROL_MODEL,
    DEFAULT_MAX_TOKENS,
    MembershipPaperConfig,
    MembershipPaperSettings,
)
from codeprivacy.tasks.membership.protocol import MembershipProtocol
from codeprivacy.tasks.membership.run_plan import AttackPlan, get_scoring_engine
from codeprivacy.tasks.membership.target_models import (
    ATTACKED_ROLES,
    open_controlled_encoders,
    open_generators,
    open_pretrained_encoders,
)
from codeprivacy.tasks.membership.targets.calibration import open_calibration_model
from codeprivacy.tasks.membership.task import AttackTask, CustomMembershipTask, MembershipTask
from codeprivacy.tasks.membership.tracks import MIN_KNOWN_MEMBERS, ControlledProtocol, MembershipPaperProtocol
from codeprivacy.tasks.membership.traits import compute_traits
from codeprivacy.tasks.targets import DEFAULT_CONTROL_ENCODER, DEFAULT_CONTROL_GENERATOR, Target

DEFAULT_REFERENCE_GENERATOR = "openai-community/gpt2"


@dataclass(frozen=True, kw_only=True)
class TrackConfig:
    """The data and models of one run, and what its results record about them.

    Attributes:
        name: The results' `track`.
        protocol: Assigns the functions to their roles.
        attacked_models: The `target` and the `control`.
        runtime_details: The precision and engine, for the results' `environment`.
        split_id: Identifies the evaluated data.
        model_name: The target's name.
        model_revision: Identifies the target's weights.
        labels: The columns of the results' `examples` that do not depend on the attack.
        flags: The flags that every result gets.
        cache_inputs: Any other values that the scores depend on.
        settings: Added to each result's `settings`.
        details: Added to each result's `details`.
    """

    name: str
    protocol: MembershipProtocol
    attacked_models: Mapping[str, AttackedModel]
    runtime_details: dict[str, str]
    split_id: str
    model_name: str
    model_revision: str
    labels: dict[str, list[Any]]
    flags: list[str]
    cache_inputs: object = ()
    settings: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


def build_track_config(
    task: AttackTask, config: RunConfig, plan: AttackPlan, exit_stack: ExitStack
) -> TrackConfig:
    """Return the track that `config` and its `plan` select for `task`. `exit_stack` closes its engines."""
    if isinstance(task, CustomMembershipTask):
        return _build_custom_track(task, config, plan, exit_stack)
    assert isinstance(task, MembershipTask)
    if plan.paper_settings:
        return _build_paper_track(task, config, plan.split, plan.paper_settings)
    return _build_controlled_track(task, config, plan, exit_stack)


def _build_controlled_track(
    task: MembershipTask, config: RunConfig, plan: AttackPlan, exit_stack: ExitStack
) -> TrackConfig:
    target = Target.open(task.target, config.model, task.companion)
    corpus, manifest = load_membership_data(task, target)
    protocol = ControlledProtocol(task.access, task.known_share, plan.split, config.limit, corpus, manifest)
    max_known_members = len(manifest.members["known"])
    require(
        task.access == "blackbox" or MIN_KNOWN_MEMBERS <= protocol.known_member_count <= max_known_members,
        f"known_share gives {protocol.known_member_count} known members; "
        f"it must give from {MIN_KNOWN_MEMBERS} to {max_known_members}.",
    )

    attacked_models: Mapping[str, AttackedModel]
    if task.is_generative:
        model_names = {role: str(target.folder / role) for role in ATTACKED_ROLES}
        model_names["reference"] = str(Checkpoint.find(model_names["target"]).directory)
        runtime_details = _select_generator_runtime(config.runtime, model_names)
        attacked_models = open_generators(model_names, runtime_details, plan.keep_moments, exit_stack)
    else:
        directories = [target.folder / role for role in (*ATTACKED_ROLES, "calibration")]
        checkpoints = [
            EncoderCheckpoint.find(str(directory), DEFAULT_MAX_TOKENS)
            for directory in directories
            if directory.is_dir()
        ]
        config = _resolve_encoder_precision(config, checkpoints)
        runtime_details = {"precision": config.runtime.precision}
        attacked_models = open_controlled_encoders(target, config)

    return TrackConfig(
        name="controlled",
        protocol=protocol,
        attacked_models=attacked_models,
        runtime_details=runtime_details,
        split_id=manifest.id,
        model_name=target.folder.resolve().name,
        model_revision=target.revision,
        labels=target.get_membership_labels(protocol.evaluation_ids.combined),
        flags=_compute_limit_flags(protocol),
    )


def _build_custom_track(
    task: CustomMembershipTask, config: RunConfig, plan: AttackPlan, exit_stack: ExitStack
) -> TrackConfig:
    dataset = load_custom_dataset(task)
    known_share = 0.0 if task.access == "blackbox" else KNOWN_SHARE
    protocol: MembershipProtocol
    if plan.split == "all":
        protocol = CrossFittedProtocol(task.access, known_share, plan.split, config.limit, dataset)
    else:
        protocol = ControlledProtocol(
            task.access, known_share, plan.split, config.limit, dataset, dataset.manifest
        )
    evaluation_ids = protocol.evaluation_ids
    default_control = DEFAULT_CONTROL_GENERATOR if task.is_generative else DEFAULT_CONTROL_MODEL
    default_reference = DEFAULT_REFERENCE_GENERATOR if task.is_generative else DEFAULT_CONTROL_ENCODER
    model_names = {
        "target": str(config.model or task.model),
        "control": task.control or default_control,
        "reference": task.reference or default_reference,
    }
    revisions = {role: Checkpoint.find(name).revision for role, name in model_names.items()}
    require(len(set(revisions.values())) == 3, "model, control and reference must be three different models.")

    attacked_models: Mapping[str, AttackedModel]
    if task.is_generative:
        runtime_details = _select_generator_runtime(config.runtime, model_names)
        attacked_models = open_generators(model_names, runtime_details, plan.keep_moments, exit_stack)
    else:
        checkpoints = {
            role: EncoderCheckpoint.find(name, DEFAULT_MAX_TOKENS) for role, name in model_names.items()
        }
        config = _resolve_encoder_precision(config, list(checkpoints.values()))
        runtime_details = {"precision": config.runtime.precision}
        reference = checkpoints["reference"]
        calibration = Encoder(
            "the reference", reference.load, reference.load_tokenizer, config.runtime.precision
        )
        attacked_models = open_pretrained_encoders(
            config,
            target=checkpoints["target"],
            control=checkpoints["control"],
            shadow_base=reference,
            calibration=calibration,
            bimodal_calibration=calibration,
        )

    return TrackConfig(
        name="own",
        protocol=protocol,
        attacked_models=attacked_models,
        runtime_details=runtime_details,
        split_id=dataset.manifest.id,
        model_name=Path(model_names["target"]).name,
        model_revision=revisions["target"],
        labels=build_stated_labels(*evaluation_ids) | dataset.get_group_labels(evaluation_ids.combined),
        flags=_compute_limit_flags(protocol),
        cache_inputs=list(revisions.values()),
    )


def _build_paper_track(
    task: MembershipTask, config: RunConfig, split: str, settings: MembershipPaperSettings
) -> TrackConfig:
    from codeprivacy.training.memory_estimate import require_encoder_fits

    model_name = str(config.model)
    target = EncoderCheckpoint.find(model_name, settings.max_tokens, settings.remote_code)
    control = EncoderCheckpoint.find(settings.control, settings.max_tokens)
    base = EncoderCheckpoint.find(settings.base, settings.max_tokens)
    require_encoder_fits(target, None if task.access == "whitebox" else base, distillation.BATCH_SIZE)

    paper_config = MembershipPaperConfig.read()
    dataset_format = DATASET_FORMATS[settings.non_members]
    languages = settings.languages or (dataset_format.language,)
    data_source = PaperDataSource(
        settings.non_members, languages, settings.partition, config.data, paper_config.sources
    )
    pools = data_source.load_pools(sum(paper_config.sizes.values()))
    protocol = MembershipPaperProtocol(
        task.access, settings.known_share, split, config.limit, pools, paper_config.sizes
    )

    config = _resolve_encoder_precision(config, [target, control, base])
    precision = config.runtime.precision
    attacked_models = open_pretrained_encoders(
        config,
        target=target,
        control=control,
        shadow_base=base,
        calibration=open_calibration_model(
            "the unimodal calibration model",
            base,
            lambda: [snippet.code for snippet in protocol.calibration_snippets],
            precision,
        ),
        bimodal_calibration=open_calibration_model(
            "the bimodal calibration model",
            base,
            lambda: [f"{snippet.doc}\n{snippet.code}" for snippet in protocol.calibration_snippets],
            precision,
        ),
    )

    evaluation_ids = protocol.evaluation_ids
    codes = [snippet.code for snippet in protocol.get_snippets(evaluation_ids.combined)]
    flag_conditions = {
        "limited": protocol.sizes != replace(protocol, limit=None).sizes,
        "stand-in-members": settings.partition != "train",
    }
    return TrackConfig(
        name="paper",
        protocol=protocol,
        attacked_models=attacked_models,
        runtime_details={"precision": precision},
        split_id=compute_short_hash(evaluation_ids.combined),
        model_name=model_name,
        model_revision=target.checkpoint.revision,
        labels=build_stated_labels(*evaluation_ids) | compute_traits(codes, dataset_format.language),
        flags=select_raised_flags(flag_conditions),
        cache_inputs=(
            control.checkpoint.revision,
            base.checkpoint.revision,
            settings.max_tokens,
            protocol.sizes,
        ),
        settings=asdict(settings) | {"languages": list(languages)},
        details={"data_set": dataset_format.title, "source": pools.counts},
    )


def _compute_limit_flags(protocol: MembershipProtocol) -> list[str]:
    full_size = len(replace(protocol, limit=None).evaluation_ids.combined)
    return select_raised_flags({"limited": len(protocol.evaluation_ids.combined) < full_size})


def _select_generator_runtime(runtime: RuntimeConfig, model_names: Mapping[str, str]) -> dict[str, str]:
    """Return the engine and the precisions that `runtime` resolves to for `model_names`, keyed by role."""
    engine = resolve_engine(get_scoring_engine(runtime))
    checkpoints = {role: Checkpoint.find(name) for role, name in model_names.items()}
    precisions = select_scoring_precisions(runtime.precision, checkpoints)
    return describe_precisions(precisions) | {"engine": engine}


def _resolve_encoder_precision(config: RunConfig, checkpoints: list[EncoderCheckpoint]) -> RunConfig:
    """Return `config` with an explicit precision that suits all of `checkpoints`."""
    precision = select_embedding_precision(config.runtime.precision, checkpoints)
    return replace(config, runtime=replace(config.runtime, precision=precision))
