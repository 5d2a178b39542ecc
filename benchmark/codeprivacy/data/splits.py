"""Assigns functions to members and non-members, evaluation splits and exposure groups."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from codeprivacy.core.files import write_text
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.data.corpus import partition_ids


@dataclass(frozen=True)
class Manifest:
    """The contents of a `split.json`, which holds only snippet ids.

    Attributes:
        members: The ids of the training functions, in the splits `test`, `dev` and `known`.
        non_members: The ids of the held-out functions, in the same splits.
        exposure: The ids of the members in each exposure group.
    """

    members: dict[str, list[str]]
    non_members: dict[str, list[str]]
    exposure: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the JSON file `path`."""
        return cls(**json.loads(path.read_bytes()))

    def write(self, path: Path) -> None:
        """Write the manifest to the JSON file `path`."""
        write_text(path, json.dumps(asdict(self), indent=0) + "\n")

    @property
    def id(self) -> str:
        """A hash of the whole assignment."""
        return compute_short_hash(self.members, self.non_members, self.exposure)


def build_manifest(
    pools: Mapping[str, list[str]],
    query_counts: Mapping[str, list[int]],
    exposure_groups: list[str],
    seed: int,
) -> Manifest:
    """Assign the ids in the pools `members` and `non-members`.

    Args:
        pools: The ids in each pool of the corpus.
        query_counts: The number of members and of non-members in each split. The remainder is `known`.
        exposure_groups: The names of the groups that members are divided into evenly.
        seed: 0 keeps the corpus's members. Any other seed reassigns them, so public labels are uninformative.
    """
    member_ids = pools["members"]
    non_member_ids = pools["non-members"]
    if seed:
        sizes = {"members": len(member_ids), "non-members": len(non_member_ids)}
        reassigned_ids = partition_ids(member_ids + non_member_ids, sizes, ("membership", seed))
        member_ids = reassigned_ids["members"]
        non_member_ids = reassigned_ids["non-members"]
    member_counts = {split: counts[0] for split, counts in query_counts.items()}
    non_member_counts = {split: counts[1] for split, counts in query_counts.items()}
    members = _assign_splits(member_ids, member_counts, seed)
    non_members = _assign_splits(non_member_ids, non_member_counts, seed)
    # Each split is in random order, so round-robin assignment balances the groups in any prefix of it.
    ordered_ids = [snippet_id for split_ids in members.values() for snippet_id in split_ids]
    exposure = {
        group: sorted(ordered_ids[index :: len(exposure_groups)])
        for index, group in enumerate(exposure_groups)
    }
    return Manifest(members, non_members, exposure)


def _assign_splits(ids: list[str], split_sizes: dict[str, int], seed: int) -> dict[str, list[str]]:
    known_count = max(0, len(ids) - sum(split_sizes.values()))
    return partition_ids(ids, split_sizes | {"known": known_count}, ("split", seed))
