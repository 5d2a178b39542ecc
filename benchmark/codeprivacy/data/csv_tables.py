"""Reads CSV files as spreadsheets export them. No message quotes a cell, since a cell may be a secret."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require
from codeprivacy.data.records import InputRecord
from codeprivacy.data.skipped_input import SkippedInput

SEPARATORS = ",;\t|"
MAX_PREAMBLE_ROWS = 20
# Code, an email address, a long number, or letters mixed with digits.
DATA_CELL_PATTERN = re.compile(r"[=@]|\d{5}|\d[A-Za-z]+\d|^[\d\s./-]{4,}$")
TOKEN_LIKE_PATTERN = re.compile(r"\d[A-Za-z]|[A-Za-z]\d|\d{5}|^\S{12,}$")


@dataclass(frozen=True)
class CsvHeader:
    """The normalized `titles` in row `row_index` when split at `separator`, and the rows above it."""

    separator: str
    row_index: int
    titles: list[str]
    preamble: list[list[str]]


def normalize_column_name(title: str) -> str:
    """Return `title` in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", title).casefold()).strip("_")


def read_table(
    text: str, file_name: str, known_titles: Collection[str]
) -> Iterator[InputRecord | SkippedInput]:
    """Yield each row that is not empty, with a field for every titled column.

    Args:
        text: The table.
        file_name: The file's name, for messages.
        known_titles: Column titles by which the header row is recognized.
    """
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    header = _find_header(text, file_name, known_titles)
    for row_number, cells in enumerate(header.preamble, 1):
        if any(TOKEN_LIKE_PATTERN.search(cell.strip()) for cell in cells):
            yield SkippedInput(
                "finding", f"row {row_number}", "it is above the header row", may_hold_secret=True
            )
    titles = [title for title in header.titles if title]
    row_number = header.row_index + 1
    require(
        len(set(titles)) == len(titles), f"{file_name}, row {row_number}: two columns have the same title."
    )
    rows = csv.reader(io.StringIO(text), delimiter=header.separator, strict=True, skipinitialspace=True)
    try:
        for cells in islice(rows, row_number, None):
            row_number += 1
            if any(map(str.strip, cells)) and list(map(normalize_column_name, cells)) != header.titles:
                yield _build_row(header.titles, cells, f"{file_name}, row {row_number}")
    except csv.Error:
        raise BenchError(
            f"{file_name}, row {row_number + 1}: a quote is out of place. "
            "Inside a quoted cell, write a quote twice."
        ) from None


def _build_row(titles: list[str], cells: list[str], location: str) -> InputRecord:
    fields = {title: "" for title in titles if title}
    for index, cell in enumerate(cells):
        if cell.strip():
            require(
                index < len(titles) and bool(titles[index]),
                f"{location}: a cell has no title above it. Add one, or put quotes around a "
                "cell that holds the separator.",
            )
            fields[titles[index]] = cell
    return InputRecord(fields, location)


def _find_header(text: str, file_name: str, known_titles: Collection[str]) -> CsvHeader:
    """Return the candidate with the most `known_titles`, then the earliest, then the widest."""

    def rank_header(header: CsvHeader) -> tuple[int, int, int]:
        return sum(title in known_titles for title in header.titles), -header.row_index, len(header.titles)

    header = max(_list_header_candidates(text, known_titles), key=rank_header, default=None)
    if header is None or not any(title in known_titles for title in header.titles):
        raise BenchError(
            f'{file_name} has no header row. Add one with the title "secret", or "name" for people.'
        )
    return header


def _list_header_candidates(text: str, known_titles: Collection[str]) -> Iterator[CsvHeader]:
    """Yield each early row that holds no data. After a row of equal width, every title must be known."""
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = list(islice(reader, MAX_PREAMBLE_ROWS))
        preamble_width = 0
        for index, cells in enumerate(rows):
            filled_cells = [cell for cell in cells if cell.strip()]
            follows_data = preamble_width > 1 and preamble_width >= len(filled_cells)
            is_ambiguous = follows_data and any(
                normalize_column_name(cell) not in known_titles for cell in filled_cells
            )
            if not is_ambiguous and not any(map(DATA_CELL_PATTERN.search, filled_cells)):
                yield CsvHeader(separator, index, list(map(normalize_column_name, cells)), rows[:index])
            preamble_width = max(preamble_width, len(filled_cells))
