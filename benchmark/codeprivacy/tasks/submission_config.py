"""The `submission.toml` of a method directory, and the files that count as the method's code."""

import shlex
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement

from codeprivacy.core.errors import BenchError, get_first_line
from codeprivacy.core.hashing import compute_directory_hash, list_source_files
from codeprivacy.core.validation import read_toml, require

SUBMISSION_CONFIG_NAME = "submission.toml"
METHOD_FILE_NAME = "method.py"
# Outputs and metadata. They are not hashed, and a rerun can't read the outputs.
NON_CODE_NAMES = ("results", "runs", SUBMISSION_CONFIG_NAME, "README.md")
MAX_CHARS_BY_KEY = {"name": 60, "description": 2000, "url": 500}


@dataclass(frozen=True)
class SubmissionConfig:
    """The keys of `submission.toml`. It submits `model`, or `builtin`, or else the directory's method.py."""

    name: str
    tasks: list[str]
    description: str = ""
    authors: list[str] = field(default_factory=list)
    url: str = ""
    builtin: str = ""
    model: str = ""
    dependencies: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(bool(self.name.strip()), "name is empty.")
        require(bool(self.tasks), 'tasks must name at least one task, as in tasks = ["cmi-graybox"].')
        require(not (self.builtin and self.model), "set builtin or model, not both.")
        for key, max_chars in MAX_CHARS_BY_KEY.items():
            require(len(getattr(self, key)) <= max_chars, f"{key} is longer than {max_chars} characters.")
        for dependency in self.dependencies:
            try:
                Requirement(dependency)
            except InvalidRequirement as error:
                raise BenchError(
                    f'the dependency "{dependency}" is not a valid pip requirement: {get_first_line(error)}'
                ) from error

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and validate the `submission.toml` in `directory`."""
        path = directory / SUBMISSION_CONFIG_NAME
        require(
            path.is_file(),
            f"{directory} has no {SUBMISSION_CONFIG_NAME}. `bench new NAME --task TASK` writes one.",
        )
        return read_toml(cls, path)

    def get_dependency_versions(self) -> dict[str, str]:
        """Return the installed version of each dependency.

        Raises:
            BenchError: If one is missing. A submission is untrusted, so nothing is installed for it.
        """
        versions = {}
        missing_requirements = []
        for requirement in map(Requirement, self.dependencies):
            if requirement.marker and not requirement.marker.evaluate():
                continue
            distribution = next(iter(metadata.distributions(name=requirement.name)), None)
            if distribution and requirement.specifier.contains(distribution.version, prereleases=True):
                versions[requirement.name] = distribution.version
            else:
                missing_requirements.append(str(requirement))
        require(
            not missing_requirements,
            f"{self.name} needs packages that aren't installed. "
            f"Run: pip install {shlex.join(missing_requirements)}",
        )
        return versions


def list_method_files(directory: Path) -> list[Path]:
    """Return the paths, relative to `directory`, of the files that count as its method's code."""
    return list_source_files(directory, "*", NON_CODE_NAMES)


def compute_method_hash(directory: Path) -> str:
    """Return the hash of the files that `list_method_files` finds in `directory`."""
    return compute_directory_hash(directory, "*", NON_CODE_NAMES)
