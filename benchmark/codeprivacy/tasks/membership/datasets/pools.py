"""The paper track's members and non-members: disjoint, deduplicated and in a fixed random order."""

import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from codeprivacy.core.cache import get_or_build_directory
from codeprivacy.core.errors import BenchError, get_first_line
from codeprivacy.core.hashing import compute_directory_hash, compute_short_hash
from codeprivacy.core.paths import PACKAGE_DIRECTORY, get_cache_directory
from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require
from codeprivacy.data.downloads import DOWNLOAD_HINT, download_archive
from codeprivacy.data.records import InputRecord, read_input_records
from codeprivacy.data.snippet import Snippet
from codeprivacy.models.revisions import get_pinned_revision
from codeprivacy.tasks.membership.datasets.overlap import OverlapIndex, normalize_code
from codeprivacy.tasks.membership.datasets.readers import (
    DATASET_FORMATS,
    HUB_COLUMNS,
    DatasetFunction,
    NonMemberDataset,
    find_code_search_net_files,
    read_code_search_net,
    read_non_members,
)

# Some sampled functions are dropped later, because they overlap or have no extractable docstring.
OVERSAMPLING_FACTOR = 2
LOG_INTERVAL_FUNCTIONS = 50_000
POOLS_FILE_NAME = "pools.jsonl"


class _HashedFunction(NamedTuple):
    """Sorting by `code_hash` shuffles functions independently of their class."""

    code_hash: str
    function: DatasetFunction


@dataclass(frozen=True)
class MembershipPools:
    """The sampled `members` and `non_members`.

    Attributes:
        counts: For each class, the distinct functions in the source and those removed as overlapping.
    """

    members: list[Snippet]
    non_members: list[Snippet]
    counts: dict[str, int]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file that `write` wrote at `path`."""
        with path.open(encoding="utf-8") as file:
            counts, member_count = json.loads(file.readline())
            snippets = [Snippet(*json.loads(line)) for line in file]
        return cls(snippets[:member_count], snippets[member_count:], counts)

    def write(self, path: Path) -> None:
        """Write a header line to `path`, and then one line for each function."""
        with path.open("w", encoding="utf-8") as file:
            file.write(json.dumps([self.counts, len(self.members)]) + "\n")
            for snippet in self.members + self.non_members:
                file.write(json.dumps([snippet.code, snippet.doc]) + "\n")


@dataclass(frozen=True)
class PaperDataSource:
    """Where the paper track's functions come from.

    Attributes:
        non_member_dataset: The data set of the non-members.
        languages: The CodeSearchNet languages of the members.
        partition: The CodeSearchNet partition of the members.
        data_directory: Local copies of the data sets. Those that it lacks are downloaded.
        sources: CodeSearchNet's hub id, and the archive URL of each other data set.
    """

    non_member_dataset: NonMemberDataset
    languages: Sequence[str]
    partition: str
    data_directory: Path | None
    sources: Mapping[str, str]

    def load_pools(self, max_class_size: int) -> MembershipPools:
        """Return pools of at most `max_class_size` functions each, building them on a cache miss."""
        require(
            not self.data_directory or self.data_directory.is_dir(),
            f"--data must be a directory, and {self.data_directory} is not one.",
        )
        local_files = _list_files(self.data_directory)
        member_files = find_code_search_net_files(local_files)
        non_member_files = self._select_non_member_files(local_files)

        def build_and_write(output_directory: Path) -> None:
            non_members = read_non_members(
                self.non_member_dataset, non_member_files or self._download_non_member_files()
            )
            member_records = self._iter_member_records(member_files)
            members = read_code_search_net(member_records, self.languages, self.partition)
            pools = build_pools(members, non_members, max_class_size)
            output_directory.mkdir()
            pools.write(output_directory / POOLS_FILE_NAME)

        cache_key = self._compute_cache_key(member_files + non_member_files, max_class_size)
        directory = get_or_build_directory(get_cache_directory("published") / cache_key, build_and_write)
        return MembershipPools.read(directory / POOLS_FILE_NAME)

    def _compute_cache_key(self, input_files: list[Path], max_class_size: int) -> str:
        file_stats = [
            (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in input_files
        ]
        options = (self.non_member_dataset, self.languages, self.partition, self.sources, max_class_size)
        source_hashes = [
            compute_directory_hash(directory, "*.py")
            for directory in (PACKAGE_DIRECTORY / "data", Path(__file__).parent)
        ]
        return compute_short_hash(file_stats, options, source_hashes)

    def _select_non_member_files(self, paths: list[Path]) -> list[Path]:
        file_pattern = DATASET_FORMATS[self.non_member_dataset].file_pattern
        return [path for path in paths if file_pattern.fullmatch(path.name)]

    def _download_non_member_files(self) -> list[Path]:
        dataset_format = DATASET_FORMATS[self.non_member_dataset]
        hint = f"Pass --data a directory with files such as {dataset_format.example_file_name}."
        require(
            self.non_member_dataset in self.sources,
            f"{dataset_format.title} has no address to download from. {hint}",
        )
        archive_directory = download_archive(self.sources[self.non_member_dataset])
        paths = self._select_non_member_files(_list_files(archive_directory))
        require(bool(paths), f"the download contains no file of {dataset_format.title}. {hint}")
        return paths

    def _iter_member_records(self, local_files: list[Path]) -> Iterator[InputRecord]:
        if local_files:
            for path in local_files:
                yield from read_input_records(path)
            return
        for language in self.languages:
            table = _load_code_search_net(self.sources["codesearchnet"], language, self.partition)
            for row_number, fields in enumerate(table.select_columns([*HUB_COLUMNS, "language"]), 1):
                yield InputRecord(fields, f"CodeSearchNet's {language}, row {row_number}")


def build_pools(
    members: Iterable[DatasetFunction], non_members: Iterable[DatasetFunction], max_class_size: int
) -> MembershipPools:
    """Sample up to `max_class_size` of `members` and of `non_members`, excluding those that overlap.

    Every member is checked, sampled or not, because a duplicate of any member is not a valid non-member.
    """
    counts: Counter[str] = Counter()
    sample_size = OVERSAMPLING_FACTOR * max_class_size
    non_member_sample = heapq.nsmallest(sample_size, _iter_distinct(non_members, "non-members", counts))
    overlap_index = OverlapIndex([entry.function.code for entry in non_member_sample])
    overlapping_indices: set[int] = set()

    def iter_disjoint_members() -> Iterator[_HashedFunction]:
        for entry in _iter_distinct(members, "members", counts):
            duplicate_indices = overlap_index.find_duplicates(entry.function.code)
            overlapping_indices.update(duplicate_indices)
            counts["overlapping members"] += bool(duplicate_indices)
            if not duplicate_indices:
                yield entry

    member_sample = heapq.nsmallest(sample_size, iter_disjoint_members())
    counts["overlapping non-members"] = len(overlapping_indices)
    disjoint_non_members = [
        entry for index, entry in enumerate(non_member_sample) if index not in overlapping_indices
    ]
    return MembershipPools(
        members=_extract_snippets(member_sample)[:max_class_size],
        non_members=_extract_snippets(disjoint_non_members)[:max_class_size],
        counts=dict(counts),
    )


def _iter_distinct(
    functions: Iterable[DatasetFunction], class_name: str, counts: Counter[str]
) -> Iterator[_HashedFunction]:
    """Yield the distinct `functions`, and count them in `counts[class_name]`."""
    seen_hashes = set()
    counts[class_name] = 0
    for function in functions:
        code_hash = compute_short_hash(normalize_code(function.code))
        if code_hash in seen_hashes:
            continue
        seen_hashes.add(code_hash)
        counts[class_name] += 1
        if counts[class_name] % LOG_INTERVAL_FUNCTIONS == 0:
            log_info(f"Read {counts[class_name]:,} {class_name}")
        yield _HashedFunction(code_hash, function)


def _extract_snippets(entries: list[_HashedFunction]) -> list[Snippet]:
    return [snippet for entry in entries if (snippet := entry.function.to_snippet())]


def _list_files(directory: Path | None) -> list[Path]:
    paths = sorted(directory.rglob("*")) if directory else []
    return [path for path in paths if path.is_file() and not path.name.startswith(".")]


def _load_code_search_net(repo_id: str, language: str, partition: str) -> Any:
    """Load one `language` and `partition` from the hub repository `repo_id`, at its pinned commit."""
    import datasets

    log_info("Downloading CodeSearchNet")
    split = partition.replace("valid", "validation")
    try:
        return datasets.load_dataset(repo_id, language, split=split, revision=get_pinned_revision(repo_id))
    except Exception as error:
        raise BenchError(
            f"could not download CodeSearchNet: {get_first_line(error)}\n{DOWNLOAD_HINT}"
        ) from error
