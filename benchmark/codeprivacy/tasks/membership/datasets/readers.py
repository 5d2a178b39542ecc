"""Reads CodeSearchNet, PCSD, CoSQA and DeepCom in the formats that their authors publish."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require
from codeprivacy.data.records import InputRecord, read_input_records
from codeprivacy.data.snippet import Snippet
from codeprivacy.data.source.docstrings import extract_documented_functions, summarize_docstring
from codeprivacy.tasks.membership.datasets.pcsd import decode_code, decode_description

NonMemberDataset = Literal["pcsd", "cosqa", "deepcom"]
Language = Literal["python", "java", "javascript", "go", "ruby", "php"]
Partition = Literal["train", "valid", "test"]
RECORD_FILE_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")


class CodeSearchNetColumns(NamedTuple):
    """The column names of one distribution of CodeSearchNet."""

    code: str
    docstring: str
    partition: str


ORIGINAL_COLUMNS = CodeSearchNetColumns("code", "docstring", "partition")
HUB_COLUMNS = CodeSearchNetColumns("func_code_string", "func_documentation_string", "split_name")


class DatasetFunction(NamedTuple):
    """A function as its data set stores it. If `doc` is None, the docstring is still inside `code`."""

    code: str
    doc: str | None

    def to_snippet(self) -> Snippet | None:
        """Return the code and its summary, or None if it has no description or no body."""
        source = self.code.encode(errors="replace")
        snippet: Snippet | None
        if self.doc is None:
            snippet = next(extract_documented_functions(source), None)
        else:
            summary = summarize_docstring(self.doc.encode(errors="replace").decode())
            snippet = Snippet(source.decode(), summary)
        if not snippet or not snippet.doc:
            return None
        # The extracted function may be one that is nested in this one.
        is_outermost = snippet.code.partition("(")[0] in self.code.partition("(")[0]
        return snippet if is_outermost else None


@dataclass(frozen=True)
class DatasetFormat:
    """How to recognise and read a data set of non-members.

    Attributes:
        title: Its display name.
        language: The language of its functions.
        file_pattern: Matches the names of its code files.
        example_file_name: One such name, for error messages.
        read_file: Yields the functions in one code file.
    """

    title: str
    language: Language
    file_pattern: re.Pattern[str]
    example_file_name: str
    read_file: Callable[[Path], Iterator[DatasetFunction]]


def read_code_search_net(
    records: Iterable[InputRecord], languages: Sequence[str], partition: str
) -> Iterator[DatasetFunction]:
    """Yield the function of each of `records` that is in `languages` and in `partition`."""
    for record in records:
        columns = _detect_columns(record) or ORIGINAL_COLUMNS
        language = record.get_text("language")
        if language in languages and record.get_text(columns.partition).startswith(partition):
            code = record.get_text(columns.code)
            yield DatasetFunction(code, None if language == "python" else record.get_text(columns.docstring))


def find_code_search_net_files(paths: Iterable[Path]) -> list[Path]:
    """Return those of `paths` whose first record has CodeSearchNet's columns, whatever their names."""
    matching_paths = []
    for path in paths:
        if path.name.lower().endswith(RECORD_FILE_SUFFIXES):
            first_record = next(read_input_records(path), None)
            if first_record and _detect_columns(first_record):
                matching_paths.append(path)
    return matching_paths


def read_non_members(dataset: NonMemberDataset, paths: Iterable[Path]) -> Iterator[DatasetFunction]:
    """Yield the functions in `paths`, which are code files of `dataset`."""
    dataset_format = DATASET_FORMATS[dataset]
    for path in paths:
        try:
            yield from dataset_format.read_file(path)
        except (OSError, EOFError, ValueError, LookupError, TypeError, zlib.error) as error:
            raise BenchError(f"cannot read {path} as {dataset_format.title}: {error!r}") from error


def _detect_columns(record: InputRecord) -> CodeSearchNetColumns | None:
    for columns in (ORIGINAL_COLUMNS, HUB_COLUMNS):
        if record.fields.keys() >= {*columns, "language"}:
            return columns
    return None


def _read_pcsd(path: Path) -> Iterator[DatasetFunction]:
    for code, description in _read_parallel_lines(path, "declbodies", "descriptions"):
        yield DatasetFunction(decode_code(code), decode_description(description))


def _read_cosqa(path: Path) -> Iterator[DatasetFunction]:
    # CoSQA's `doc` is a web query, so the docstring is used instead, as it is for the members.
    with _open_text(path) as file:
        entries: Any = json.load(file)
    for entry in entries:
        code = entry if isinstance(entries, dict) else entry["code"]
        yield DatasetFunction(code, None)


def _read_deepcom(path: Path) -> Iterator[DatasetFunction]:
    for code, description in _read_parallel_lines(path, "token.code", "token.nl"):
        yield DatasetFunction(code, description)


def _read_parallel_lines(code_path: Path, code_marker: str, doc_marker: str) -> Iterator[tuple[str, str]]:
    """Pair the lines of `code_path` with those of the file named with `doc_marker` for `code_marker`."""
    doc_name = code_path.name.lower().replace(code_marker, doc_marker).removesuffix(".gz")
    doc_paths = [
        path for path in code_path.parent.iterdir() if path.name.lower().removesuffix(".gz") == doc_name
    ]
    require(bool(doc_paths), f"{code_path} needs its descriptions in the same directory, in {doc_name}.")
    with _open_text(code_path) as code_lines, _open_text(doc_paths[0]) as doc_lines:
        for code, doc in zip_longest(code_lines, doc_lines):
            require(
                None not in (code, doc) or not (code or doc).strip(),
                f"{code_path} and {doc_paths[0].name} differ in length, so their lines can't be paired.",
            )
            if code and doc and code.strip():
                yield code.strip(), doc.strip()


def _open_text(path: Path) -> IO[str]:
    # PCSD contains invalid UTF-8, and carriage returns that are not line breaks.
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return open_file(path, "rt", encoding="utf-8-sig", errors="replace", newline="\n")


def _compile_file_pattern(name_pattern: str) -> re.Pattern[str]:
    return re.compile(rf"({name_pattern})(\.gz)?", re.IGNORECASE)


DATASET_FORMATS: dict[NonMemberDataset, DatasetFormat] = {
    "pcsd": DatasetFormat(
        title="PCSD",
        language="python",
        file_pattern=_compile_file_pattern(r"data_ps\.declbodies(\.(train|valid|test))?(\.txt)?"),
        example_file_name="data_ps.declbodies.train",
        read_file=_read_pcsd,
    ),
    "cosqa": DatasetFormat(
        title="CoSQA",
        language="python",
        file_pattern=_compile_file_pattern(r"cosqa.*\.json|code_idx_map\.txt"),
        example_file_name="cosqa-all.json",
        read_file=_read_cosqa,
    ),
    "deepcom": DatasetFormat(
        title="DeepCom",
        language="java",
        file_pattern=_compile_file_pattern(r".*\.token\.code"),
        example_file_name="train.token.code",
        read_file=_read_deepcom,
    ),
}
