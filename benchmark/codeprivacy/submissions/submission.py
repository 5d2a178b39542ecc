"""Finds and reads submissions on disk, without running any of their code."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from codeprivacy.core.errors import MALFORMED_DATA_ERRORS, BenchError, build_unknown_name_error
from codeprivacy.core.hashing import compute_file_sha256, compute_sha256
from codeprivacy.core.paths import SHIPPED_DIRECTORY
from codeprivacy.core.validation import require
from codeprivacy.results.records import Result, read_record
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.base import Task
from codeprivacy.tasks.submission_config import (
    METHOD_FILE_NAME,
    SUBMISSION_CONFIG_NAME,
    SubmissionConfig,
    compute_method_hash,
    list_method_files,
)
from codeprivacy.tasks.task_files import TASK_FILE_NAME, list_task_names

SUBMISSIONS_DIRECTORY_NAME = "submissions"
ID_PATTERN = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")
MAX_FILE_COUNT = 1000
MAX_TOTAL_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Submission:
    """A leaderboard entry: its resolved `directory`, and the `config` in its submission.toml."""

    directory: Path
    config: SubmissionConfig

    @classmethod
    def read(cls, directory: str | Path) -> Self:
        """Read the submission in `directory`, after checking its name, file types and size."""
        # A link could move `root`, and with it attestations/, into files that the author controls.
        require(not Path(directory).is_symlink(), f"{directory} is a link. Put the directory itself there.")
        directory = Path(directory).resolve()
        require(directory.is_dir(), f"{directory} is not a directory.")
        require_id(directory.name)
        try:
            _require_regular_files(directory)
            _require_size_limit(directory)
        except OSError as error:
            raise BenchError(f"cannot read {error.filename}: {error.strerror}.") from error
        return cls(directory, SubmissionConfig.read(directory))

    @property
    def id(self) -> str:
        """The name of the directory."""
        return self.directory.name

    @property
    def root(self) -> Path | None:
        """The directory that holds submissions/, attestations/ and any custom tasks/, if there is one."""
        parent = self.directory.parent
        return parent.parent if parent.name == SUBMISSIONS_DIRECTORY_NAME else None

    @property
    def has_code(self) -> bool:
        """Whether it submits a method.py, rather than a built-in method or a model."""
        return not (self.config.builtin or self.config.model)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The hashes of everything that determines the results, which excludes names and descriptions."""
        config = self.config
        declaration_hash = compute_sha256(
            config.builtin, config.model, config.dependencies, repr(sorted(config.settings.items()))
        )
        return {"code": compute_method_hash(self.directory), "declaration": declaration_hash}

    def load_task(self, task_name: str) -> Task:
        """Load `task_name`, and require it to evaluate what is submitted: a method or a model."""
        task = load_task(resolve_task_location(task_name, self.root))
        if task.evaluates_models:
            require(
                bool(self.config.model),
                f'{task_name} measures a model, so {SUBMISSION_CONFIG_NAME} needs model = "ID".',
            )
        else:
            require(not self.config.model, f"{task_name} takes a method, not a model.")
        return task

    def get_record_path(self, task_name: str) -> Path:
        """Return the path of the record for `task_name`."""
        return self.directory / "results" / f"{task_name}.json.gz"

    def compute_seal(self, task_name: str) -> dict[str, str]:
        """Return the hashes that an attestation for `task_name` must match."""
        return self.hashes | {"results": compute_file_sha256(self.get_record_path(task_name))}

    def read_result(self, task_name: str) -> Result:
        """Return the stored result for `task_name`, if the current code and settings produced it."""
        require_id(task_name)
        hint = f"Run `bench submit {self.directory}`."
        record_path = self.get_record_path(task_name)
        require(record_path.is_file(), f"there are no results yet. {hint}")
        results = read_record(record_path)
        require(len(results) == 1, f"the record holds {len(results)} results, not one.")
        [result] = results
        with wrap_malformed_record_errors():
            stored_hashes = result.details["entry"]
            require(result.task == task_name, f"the record is for the task {result.task}.")
            require(
                stored_hashes["code"] == self.hashes["code"], f"the code has changed since it was run. {hint}"
            )
            require(
                stored_hashes["declaration"] == self.hashes["declaration"],
                f"the method, model, settings or dependencies have changed since the run. {hint}",
            )
        return result


def require_id(name: str) -> None:
    """Require `name` to be a valid submission or task id, which is safe in paths and URLs."""
    require(
        ID_PATTERN.fullmatch(name) is not None,
        f'"{name}" can\'t be a name here. Use up to 60 lower-case letters, digits, dots and dashes.',
    )


def resolve_task_location(name: str, root: Path | None) -> str | Path:
    """Return `name` if it is a built-in task, or else its directory in `root`/tasks.

    Other paths are refused, so that a submission can't supply the task that scores it.
    """
    builtin_names = list_task_names()
    if name in builtin_names:
        return name
    task_files = root.glob(f"tasks/*/{TASK_FILE_NAME}") if root else ()
    custom_directories = {path.parent.name: path.parent for path in task_files}
    if name not in custom_directories:
        raise build_unknown_name_error("task", name, [*custom_directories, *builtin_names])
    return custom_directories[name]


def find_submission_directories(paths: Sequence[str | Path] = (), shipped: bool = False) -> list[Path]:
    """Return the directory of each submission. Of several with the same id, the last is kept.

    Args:
        paths: Submissions, or directories of them. By default ./submissions, if it exists.
        shipped: Whether to start with the package's submissions.
    """
    for path in paths:
        require(Path(path).is_dir(), f"{path} is not a directory.")
    search_paths = [Path(path) for path in paths]
    if not paths and Path(SUBMISSIONS_DIRECTORY_NAME).is_dir():
        search_paths.append(Path(SUBMISSIONS_DIRECTORY_NAME))
    if shipped:
        search_paths.insert(0, SHIPPED_DIRECTORY / SUBMISSIONS_DIRECTORY_NAME)
    directories_by_id = {}
    for search_path in search_paths:
        for directory in _list_submission_directories(search_path):
            directories_by_id[get_submission_id(directory)] = directory
    return list(directories_by_id.values())


def get_submission_id(directory: Path) -> str:
    """Return the name of `directory` without following links, so that a link cannot shadow an entry."""
    return Path(os.path.abspath(directory)).name  # noqa: PTH100


@contextmanager
def wrap_malformed_record_errors() -> Iterator[None]:
    """Convert the exceptions that a malformed record causes in the block to BenchError."""
    try:
        yield
    except MALFORMED_DATA_ERRORS as error:
        raise BenchError(f"the record is malformed ({type(error).__name__}: {error}).") from error


def _list_submission_directories(directory: Path) -> list[Path]:
    """Return `directory` if it is a submission, and otherwise its visible subdirectories."""
    has_submission_files = any(
        (directory / name).exists() for name in (SUBMISSION_CONFIG_NAME, METHOD_FILE_NAME)
    )
    # A stray file in submissions/ must not hide the entries beside it.
    if has_submission_files and get_submission_id(directory) != SUBMISSIONS_DIRECTORY_NAME:
        return [directory]
    return [
        path
        for path in sorted(directory.iterdir())
        if path.is_dir() and not path.name.startswith((".", "__"))
    ]


def _require_regular_files(directory: Path) -> None:
    """Refuse a link or special file at any depth of `directory`, even where the code hash ignores it."""
    pending_directories = [directory]
    while pending_directories:
        for path in pending_directories.pop().iterdir():
            # A link would put a file of the reader's machine in the hash, and on the site.
            is_link = path.is_symlink() or path.is_junction()
            require(not is_link, f"{path} is a link. Put the file itself there.")
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                pending_directories.append(path)
            else:
                require(stat.S_ISREG(mode), f"{path} is not a regular file. Remove it.")


def _require_size_limit(directory: Path) -> None:
    """Limit the files in `directory` that are hashed or parsed."""
    paths = [directory / name for name in list_method_files(directory)]
    for pattern in (SUBMISSION_CONFIG_NAME, "README.md", "results/**/*"):
        paths.extend(directory.glob(pattern))
    require(
        len(paths) <= MAX_FILE_COUNT and sum(path.stat().st_size for path in paths) <= MAX_TOTAL_BYTES,
        f"{directory} holds more than {MAX_FILE_COUNT:,} files or {MAX_TOTAL_BYTES // 2**20} MB.",
    )
