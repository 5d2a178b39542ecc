"""Stores the results of a whole run, so that repeating it imports neither its methods nor torch."""

import json
from dataclasses import replace
from pathlib import Path

from codeprivacy.core.cache import SqliteCache
from codeprivacy.core.errors import MethodError
from codeprivacy.core.hashing import compute_file_sha256, compute_short_hash
from codeprivacy.core.paths import get_cache_root
from codeprivacy.models.installation import compute_installation_hash
from codeprivacy.results.records import Result
from codeprivacy.tasks.base import Task
from codeprivacy.tasks.config import RunConfig
from codeprivacy.tasks.method_index import find_method_directory
from codeprivacy.tasks.method_loader import MethodSpecifier
from codeprivacy.tasks.outcomes import Outcomes
from codeprivacy.tasks.submission_config import METHOD_FILE_NAME, SUBMISSION_CONFIG_NAME, compute_method_hash

RESULTS_KEY = "results"


class ResultCache:
    """The stored results of `config` on `task`. It stores nothing unless every input has a hash."""

    def __init__(self, task: Task, config: RunConfig) -> None:
        self._task = task
        self._config = config
        self._key = _compute_run_key(task, config)

    def read_results(self) -> list[Result] | None:
        """Return the results of an earlier run with the same inputs, if there was one."""
        # Opening the cache would create its directory, even if the run is then refused.
        if self._key is None or not get_cache_root().exists():
            return None
        cache = SqliteCache.open("scores", self._key)
        stored = cache.read([RESULTS_KEY]) if cache.path.exists() else {}
        return list(map(Result.from_row, json.loads(stored[RESULTS_KEY]))) if stored else None

    def store_outcomes(self, outcomes: Outcomes) -> Outcomes:
        """Yield `outcomes`, and store them after the last one if all can be reused."""
        rows = []
        is_reusable = True
        for outcome in outcomes:
            if isinstance(outcome, MethodError) or not self._task.can_reuse_result(outcome):
                is_reusable = False
            else:
                rows.append(outcome.to_row())
            yield outcome
        # An input that was edited during the run may have affected some of the results.
        if self._key and is_reusable and _compute_run_key(self._task, self._config) == self._key:
            SqliteCache.open("scores", self._key).write({RESULTS_KEY: json.dumps(rows).encode()})


def _compute_run_key(task: Task, config: RunConfig) -> str | None:
    """Return a hash of everything that the results of `config` on `task` depend on, or None if unknown."""
    input_hash = task.compute_input_hash(config)
    if input_hash is None:
        return None
    specifiers = config.methods or task.default_methods
    method_hashes = [_compute_specifier_hash(task, specifier) for specifier in specifiers]
    # The repr of another object may be truncated, or contain its address.
    has_plain_settings = all(type(value) in (str, int, float, bool) for value in config.settings.values())
    if None in method_hashes or not has_plain_settings:
        return None
    options = replace(config, task="", methods=(), settings=dict(config.settings), confirm=None)
    return compute_short_hash(
        repr(task), repr(options), input_hash, method_hashes, compute_installation_hash()
    )


def _compute_specifier_hash(task: Task, specifier: MethodSpecifier) -> str | None:
    """Return a hash of the method that `specifier` names, or None if it is a function or a model."""
    if not isinstance(specifier, str | Path):
        return None
    directory = find_method_directory(specifier, task.find_builtin_sources())
    if directory is None:
        return str(specifier)
    config_path = directory / SUBMISSION_CONFIG_NAME
    config_hash = compute_file_sha256(config_path) if config_path.is_file() else None
    if not config_hash and not (directory / METHOD_FILE_NAME).is_file():
        return None
    return compute_short_hash(compute_method_hash(directory), config_hash)
