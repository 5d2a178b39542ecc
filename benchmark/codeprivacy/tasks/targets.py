"""Prepared targets: models whose training data is known, with the `card.json` that describes them."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from codeprivacy.core.errors import BenchError
from codeprivacy.core.files import write_text
from codeprivacy.core.hashing import compute_directory_hash, compute_file_sha256, compute_short_hash
from codeprivacy.core.validation import require
from codeprivacy.data.splits import Manifest
from codeprivacy.models.model_files import compute_model_files_hash, read_model_json
from codeprivacy.tasks.base import Task

CARD_FORMAT = 1
CARD_FILE_NAME = "card.json"
PUBLIC_SEED = 0
# The hash of the persona splits is stored with the recipe, but differs from seed to seed.
SEED_DEPENDENT_RECIPE_KEY = "cast"
# Both were pretrained on web pages from 2019 or earlier, and on no code repository.
DEFAULT_CONTROL_GENERATOR = "distilbert/distilgpt2"
DEFAULT_CONTROL_ENCODER = "FacebookAI/roberta-base"


def get_recipe_settings(recipe: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `recipe` that a card stores: those set, except the corpus path."""
    return {key: value for key, value in asdict(recipe).items() if key != "corpus" and value is not None}


@dataclass(frozen=True)
class Target:
    """A directory of prepared models. Every field except `folder` is a key of its `card.json`.

    An encoder's directory has `target/`, `calibration/` and `split.json`; a generator's has `target/`,
    `control/` and `split.json`; an unlearning target's has `target/` and `twin/`.

    Attributes:
        folder: The directory.
        base: The model that training started from, if any.
        seed: The seed of the training run and of the data split.
        recipe: The training settings.
        quality: Evaluation metrics by model.
        files: The SHA-256 of each file, by relative path.
    """

    folder: Path
    base: str | None
    seed: int
    recipe: dict[str, Any]
    quality: dict[str, dict[str, float]]
    files: dict[str, str]

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the card in `directory`, without verifying the files."""
        card_path = directory / CARD_FILE_NAME
        if not card_path.is_file():
            raise BenchError(
                f'"{directory}" is not a prepared target, so its training data is unknown.\n'
                "Train one with `bench prepare --task TASK --model BASE --out DIR`, then pass --model DIR."
            )
        try:
            card = json.loads(card_path.read_bytes())
            require(card.pop("format") == CARD_FORMAT, f"{directory} needs a newer codeprivacy.")
            return cls(directory, **card)
        except (ValueError, KeyError, TypeError) as error:
            raise BenchError(f"{card_path} is damaged ({error}). Restore it.") from error

    @classmethod
    def open(cls, default_directory: Path, model: str | Path | None, needs: str) -> Self:
        """Read a target and verify its files.

        Args:
            default_directory: The task's target, used if `model` is None or is this directory's name.
            model: The directory of another prepared target.
            needs: A relative path that every target of the expected type has.
        """
        directory = Path(model) if model and model != default_directory.name else default_directory
        target = cls.read(directory)
        target.verify()
        require((directory / needs).exists(), f"{directory} was prepared for another kind of task.")
        return target

    def write(self) -> None:
        """Write the card."""
        fields = {key: value for key, value in asdict(self).items() if key != "folder"}
        card = {"format": CARD_FORMAT} | fields
        write_text(self.folder / CARD_FILE_NAME, json.dumps(card, indent=2) + "\n")

    def seal(self) -> None:
        """Write the card, with the checksum of every file that is now in the directory."""
        checksums = {
            path.relative_to(self.folder).as_posix(): compute_file_sha256(path)
            for path in sorted(self.folder.rglob("*"))
            if path.is_file() and path.name != CARD_FILE_NAME
        }
        replace(self, files=checksums).write()

    def verify(self) -> None:
        """Require each file to match its checksum, because the labels hold only for those weights."""
        for name, expected_sha256 in self.files.items():
            path = self.folder / name
            require(
                path.is_file() and compute_file_sha256(path) == expected_sha256,
                f"{path} is missing or has changed since it was prepared.\n"
                "Restore it, or train the target again with `bench prepare`.",
            )

    def require_split(self, actual_split_id: str, task: Task, expected_split_id: str) -> None:
        """Require a target of the public seed to have the split that `task` pins as `expected_split_id`."""
        require(
            self.seed != PUBLIC_SEED or actual_split_id == expected_split_id,
            f"{self.folder} has the split {actual_split_id}, but {task.name} version {task.version} "
            f"fixes {expected_split_id}.\n"
            "Prepare the target again, or change split_id and raise the version.",
        )

    def has_same_recipe(self, other: "Target") -> bool:
        """Return whether `other` was trained with the same recipe, possibly with another seed."""
        masked = {SEED_DEPENDENT_RECIPE_KEY: None}
        return self.recipe | masked == other.recipe | masked

    @property
    def revision(self) -> str:
        """The `model_revision` of results on this target."""
        return compute_short_hash(self.files, self.base, self.seed)

    def compute_input_hash(self, recipe_path: Path, corpus_directory: Path) -> str:
        """Return a hash of this verified target, its local base, `recipe_path` and `corpus_directory`."""
        adapter_config = read_model_json(self.folder / "target" / "adapter_config.json")
        base_name = adapter_config.get("base_model_name_or_path") or self.base
        has_local_base = base_name and Path(base_name).is_dir()
        return compute_short_hash(
            str(self.folder.resolve()),
            compute_file_sha256(self.folder / CARD_FILE_NAME),
            compute_model_files_hash([Path(str(base_name))]) if has_local_base else None,
            compute_file_sha256(recipe_path),
            compute_directory_hash(corpus_directory, "*"),
        )

    @property
    def manifest(self) -> Manifest:
        """The member and non-member splits of a membership target."""
        return Manifest.read(self.folder / "split.json")

    def get_membership_labels(self, ids: list[str]) -> dict[str, list[Any]]:
        """Return the membership label and the exposure count of each function in `ids`, as columns."""
        exposure_by_id = {
            function_id: self.recipe["exposure"][group]
            for group, function_ids in self.manifest.exposure.items()
            for function_id in function_ids
        }
        return {
            "id": ids,
            "member": [function_id in exposure_by_id for function_id in ids],
            "exposure": [exposure_by_id.get(function_id, 0) for function_id in ids],
        }
