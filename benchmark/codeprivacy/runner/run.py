"""`bench run`: validates a run's options, runs the task and records its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from codeprivacy.core.cluster import connect_to_cluster
from codeprivacy.core.validation import require, validate_value
from codeprivacy.inference.runtime import RuntimeConfig
from codeprivacy.results.records import Results
from codeprivacy.runner.recording import record_outcomes
from codeprivacy.runner.registry import load_task
from codeprivacy.runner.result_cache import ResultCache
from codeprivacy.tasks.base import Task
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.method_loader import MethodSpecifier, list_specifiers

SEED_LIMIT = 2**31
STANDARD_TRACKS = ("controlled", "paper")


def run(
    task: str | Path,
    methods: Sequence[MethodSpecifier] = (),
    *,
    model: str | Path | None = None,
    url: str | None = None,
    confirm: Callable[[], bool] | None = None,
    track: str = "controlled",
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    limit: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    precision: str = "auto",
    engine: str = "auto",
    data: str | Path | None = None,
    sandbox: bool = True,
    ray: str | None = None,
    out: str | Path | None = "runs",
) -> Results:
    """Run a task and return its results. Finished work is cached, so repeating the call resumes a run.

    Args:
        task: The name of a built-in task, or a directory with a `task.toml`.
        methods: Built-in names, names in ./submissions, directories or decorated functions.
            By default, the task's standard set.
        model: The model that a coding task or the paper track evaluates, or another prepared target.
        url: The base URL of an OpenAI-compatible server, which runs `model` for a coding task.
        confirm: Called before anything is sent to a `url` on another host. Returning False stops the run.
        track: `controlled` or `paper`.
        split: `dev` or `test`. By default, `test` if all methods are built in, and otherwise `dev`.
            A custom membership task also has `all`, its default for built-in methods.
        settings: Overrides for the settings of the task and the methods, as for `--set`.
        limit: The maximum number of examples. A limited run is not ranked.
        seed: The first seed.
        seeds: The number of consecutive seeds to run.
        precision: `auto`, `float32` or `bfloat16`.
        engine: `auto`, or the name of an inference engine.
        data: A local copy of the data, for a coding task or the paper track.
        sandbox: Whether generated code runs isolated.
        ray: The address of a Ray cluster on which a membership task computes embeddings.
        out: The directory for the record, or None to write none.

    Raises:
        MethodsFailed: If a method fails. The others still run, and the exception carries their results.
    """
    config = RunConfig(
        task=task,
        methods=methods,
        model=model,
        url=url,
        confirm=confirm,
        track=track,
        split=split,
        settings=settings or {},
        limit=limit,
        seeds=range(seed, seed + seeds),
        data=Path(data) if data else None,
        runtime=RuntimeConfig(precision=precision, engine=engine, sandbox=sandbox),
    )
    return execute_run(config, output_directory=out, ray_address=ray)


def execute_run(
    config: RunConfig, *, output_directory: str | Path | None = None, ray_address: str | None = None
) -> Results:
    """Validate and run `config`, on the cluster at `ray_address` and into `output_directory` if given."""
    task = load_task(config.task)
    require(
        not ray_address or task.supports_cluster,
        f"{task.name} takes no --ray, which distributes embedding or a `bench sweep`.",
    )
    config = _normalize_run_config(task, config)
    result_cache = ResultCache(task, config)
    if not ray_address and (stored_results := result_cache.read_results()):
        return record_outcomes(output_directory, task.name, stored_results)
    task.validate_config(config)
    with connect_to_cluster(ray_address):
        outcomes = result_cache.store_outcomes(task.iter_results(config))
        return record_outcomes(output_directory, task.name, outcomes)


def validate_run_config(task: Task, config: RunConfig) -> RunConfig:
    """Return `config` normalized, or raise BenchError if `task` can't run it."""
    config = _normalize_run_config(task, config)
    task.validate_config(config)
    return config


def _normalize_run_config(task: Task, config: RunConfig) -> RunConfig:
    """Return `config` normalized, after the checks for `task` that don't import torch."""
    known_tracks = tuple(dict.fromkeys((*STANDARD_TRACKS, *task.tracks)))
    track = validate_value("track", config.track, Literal[known_tracks])
    require(
        0 <= config.seeds.start < SEED_LIMIT and bool(config.seeds),
        "seed must be from 0 to 2**31 - 1, and seeds 1 or more.",
    )
    validate_limit(config.limit)
    supported_tracks = " or ".join(f'"{name}"' for name in task.tracks)
    require(track in task.tracks, f"{task.name} has the track {supported_tracks} only.")
    require(
        config.url is None or task.evaluates_models,
        f"{task.name} takes no --url. A server's model can run a Pass@k task, or `bench audit`.",
    )
    runtime = replace(config.runtime, engine=config.runtime.engine.lower())
    config = replace(config, methods=list_specifiers(config.methods), track=track, runtime=runtime)
    runtime.validate_names()
    task.validate_options(config)
    return config


def validate_limit(limit: int | None) -> None:
    """Require `limit` to be None or positive."""
    require(limit is None or limit > 0, f"limit must be above 0, not {limit}.")
