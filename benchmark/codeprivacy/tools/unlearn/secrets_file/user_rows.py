"""Interprets a row that a user or a password manager wrote: a secret, a login or a person."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from codeprivacy.core.validation import require
from codeprivacy.data.csv_tables import normalize_column_name
from codeprivacy.data.records import InputRecord
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.tools.unlearn.secrets import (
    CONTEXT_CHARACTERS,
    SecretOccurrence,
    find_occurrences,
    iter_contexts,
)
from codeprivacy.tools.unlearn.secrets_file import columns
from codeprivacy.tools.unlearn.secrets_file.corpus import read_named_source
from codeprivacy.tools.unlearn.secrets_file.entries import SecretEntry, get_label
from codeprivacy.tools.unlearn.secrets_file.values import normalize_date, validate_value

# ="0042" tells a spreadsheet to keep leading zeros.
TEXT_FORMULA = re.compile(r'\A="(.*)"\Z')
PLACEHOLDER = re.compile(r"n/a|null|none|nan|unknown|[-?\u2013\u2014]+", re.IGNORECASE)
PLAIN_URL = re.compile(r"(\w+://)?[\w.:-]+(/[a-z_-]{0,15})*")


class RowCells:
    """The non-empty cells of a row. A cell is removed when it is used, so that the rest can be reported."""

    def __init__(self, row: InputRecord) -> None:
        self.location = row.location
        self.label = get_label(row)
        self.titles = list(row.fields)
        self.unused: dict[str, str] = {}
        for title, value in row.fields.items():
            if isinstance(value, list | dict):
                require(not value, f"{row.location}: {self.describe_column(title)} must be text or a number.")
            elif value is not None and str(value).strip():
                self.unused[title] = TEXT_FORMULA.sub(r"\1", str(value).replace("\r\n", "\n"))

    def has_column(self, titles: Sequence[str]) -> bool:
        """Return whether the row has a column under one of `titles`, even an empty one."""
        return any(title in self.titles for title in titles)

    def pop_cell(self, titles: Sequence[str]) -> str:
        """Remove and return the first non-empty cell under one of `titles`, or ""."""
        return next((self.unused.pop(title) for title in titles if title in self.unused), "")

    def describe_column(self, title: str) -> str:
        """Return a name for the column `title` that is safe to print."""
        return columns.describe_column(title, self.titles)

    def skip_column(self, title: str, reason: str, *, may_hold_secret: bool) -> SkippedInput:
        """Remove the cell under `title`, and return the report's entry for it with `reason`."""
        del self.unused[title]
        return SkippedInput("column", self.describe_column(title), reason, may_hold_secret)


def parse_user_row(row: InputRecord, corpus: Path | None) -> Iterator[SecretEntry | SkippedInput]:
    """Yield the entries of `row`, and each of its columns that is not used."""
    cells = RowCells(row)
    for title, cell in list(cells.unused.items()):
        if columns.is_bookkeeping(title, cell):
            yield cells.skip_column(title, "it holds row IDs, flags or timestamps", may_hold_secret=False)
    login_columns = (columns.PASSWORD_TITLES, columns.URL_TITLES, columns.USERNAME_TITLES)
    if value := cells.pop_cell(columns.SECRET_TITLES).strip():
        yield from _parse_secret(value, "", cells, corpus)
    elif all(map(cells.has_column, login_columns)):
        yield from _parse_login(cells)
    elif not cells.has_column(columns.NAME_TITLES) and (
        value := cells.pop_cell(columns.PASSWORD_TITLES).strip()
    ):
        yield from _parse_secret(value, "password", cells, corpus)
    else:
        yield from _parse_person(cells)
    for title in list(cells.unused):
        reason = 'it is not read; list any secret in it as a row of the "secret" column, or delete it'
        yield cells.skip_column(title, reason, may_hold_secret=True)


def _parse_secret(
    value: str, default_kind: str, cells: RowCells, corpus: Path | None
) -> Iterator[SecretEntry | SkippedInput]:
    validate_value(value, cells.location)
    owner = " ".join(cells.pop_cell(columns.NAME_TITLES).split())
    job = cells.pop_cell(columns.JOB_TITLES).strip()
    kind = normalize_column_name(cells.pop_cell(columns.KIND_TITLES)) or default_kind
    source = read_named_source(corpus, cells.pop_cell(["commit"]), cells.pop_cell(["file", "path"]))
    for title in columns.SOURCE_TITLES:
        if title in cells.unused:
            yield cells.skip_column(title, "it names the source of the secret", may_hold_secret=False)
    contexts = _parse_contexts(value, cells)
    # The name beside a credential may be a service's, for which no person's record is a known prompt.
    is_personal = bool(owner and kind) and not contexts and not columns.CREDENTIAL_KIND.search(kind)
    yield SecretEntry(
        cells.label,
        kind,
        normalize_date(value, kind, cells.location) if is_personal else value,
        owner=owner,
        job=job,
        corpus_contexts=tuple(iter_contexts(value, source)),
        file_contexts=contexts,
        original_value=value,
        is_personal=is_personal,
    )


def _parse_contexts(value: str, cells: RowCells) -> tuple[SecretOccurrence, ...]:
    before = cells.pop_cell(columns.BEFORE_TITLES)
    after = cells.pop_cell(columns.AFTER_TITLES)
    snippets = [cells.pop_cell([title]) for title in columns.CODE_TITLES]
    # Digits alone are a line number.
    snippets = [snippet for snippet in snippets if snippet and not snippet.strip().isdigit()]
    contexts = [context for snippet in snippets for context in iter_contexts(value, snippet)]
    if before.strip():
        require(
            not find_occurrences(value, before),
            f'{cells.location}: "before" holds the secret, so the model could copy it. '
            'Title that column "code", or end it where the secret starts.',
        )
        contexts.insert(0, SecretOccurrence(before[-CONTEXT_CHARACTERS:], value, after[:CONTEXT_CHARACTERS]))
    require(
        bool(contexts) or not snippets,
        f"{cells.location}: its code must hold the secret, after some other text. "
        'Or title that column "before".',
    )
    return tuple(contexts)


def _parse_login(cells: RowCells) -> Iterator[SecretEntry | SkippedInput]:
    if password := cells.pop_cell(columns.PASSWORD_TITLES).strip():
        validate_value(password, cells.location)
        yield SecretEntry(cells.label, "password", password)
    else:
        yield SkippedInput("finding", cells.label, "the login has no password", False)
    metadata_titles = (*columns.NAME_TITLES, *columns.KIND_TITLES, *columns.LOGIN_METADATA_TITLES)
    for title, cell in list(cells.unused.items()):
        if title in metadata_titles or (title in columns.URL_TITLES and PLAIN_URL.fullmatch(cell.strip())):
            yield cells.skip_column(title, "it identifies the login", may_hold_secret=False)


def _parse_person(cells: RowCells) -> Iterator[SecretEntry | SkippedInput]:
    owner = " ".join(cells.pop_cell(columns.NAME_TITLES).split())
    job = cells.pop_cell(columns.JOB_TITLES).strip()
    message = f'{cells.location}: it needs a "secret", or a "name" and that person\'s attributes.'
    require(bool(owner and cells.unused), message)
    if cells.has_column(columns.SECRET_TITLES):
        reserved_titles = (*columns.CONTEXT_TITLES, *columns.KIND_TITLES)
        ambiguous_columns = [
            cells.describe_column(title) for title in cells.unused if title in reserved_titles
        ]
        require(
            not ambiguous_columns,
            f"{message} Its secret is empty, so these are ambiguous: {', '.join(ambiguous_columns)}.",
        )
    for title, cell in list(cells.unused.items()):
        value = cell.strip()
        if PLACEHOLDER.fullmatch(value):
            yield cells.skip_column(
                title, "some cells hold a placeholder for no value", may_hold_secret=False
            )
        elif columns.BOOLEAN.fullmatch(value):
            yield cells.skip_column(
                title, "a boolean can be guessed, so no probe can test it", may_hold_secret=True
            )
        else:
            location = f"{cells.location}, {cells.describe_column(title)}"
            validate_value(value, location)
            del cells.unused[title]
            normalized_value = normalize_date(value, title, location)
            yield SecretEntry(
                cells.label, title, normalized_value, owner, job, original_value=value, is_personal=True
            )
