"""Parses a secrets file into records: CSV, JSON, JSON Lines or SARIF."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require
from codeprivacy.data.csv_tables import normalize_column_name, read_table
from codeprivacy.data.records import InputRecord
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.tools.unlearn.secrets_file.columns import HEADER_TITLES
from codeprivacy.tools.unlearn.secrets_file.scanners import convert_sarif

MAX_FILE_BYTES = 64 * 2**20
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".sarif")
NON_WHITESPACE = re.compile(r"\S")


def read_records(path: Path) -> Iterator[InputRecord | SkippedInput]:
    """Yield each record of `path`, with normalized keys, and with numbers as the text that spells them."""
    text = _read_text(path)
    if path.suffix.lower() not in JSON_SUFFIXES and not re.match(r"\s*(\[\s*)?\{", text):
        yield from read_table(text, str(path), HEADER_TITLES)
        return
    for location, record in _list_json_records(text, path):
        require(isinstance(record, dict), f"{location}: expected a JSON object.")
        require(
            "hashed_secret" not in record and not {"plugins_used", "results"} <= record.keys(),
            f"{path} is a detect-secrets baseline, which holds only hashes of the secrets. "
            "Give a report of gitleaks or TruffleHog, or list the values in a CSV.",
        )
        if "runs" in record and "version" in record:
            yield from convert_sarif(record, path)
        else:
            yield InputRecord(_normalize_keys(record, location), location)


def _read_text(path: Path) -> str:
    require(path.is_file(), f"{path} is not a file.")
    is_workbook = path.suffix.lower() in (".xlsx", ".xls", ".ods")
    require(not is_workbook, f'{path} is a workbook. Save it as "CSV UTF-8".')
    require(
        path.stat().st_size <= MAX_FILE_BYTES,
        f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB. Split it.",
    )
    encoding_message = f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).'
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BenchError(encoding_message) from None
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}.") from None
    require("\0" not in text, encoding_message)
    return text


def _list_json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the location and value of each top-level JSON value, or of each item if it is a list."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        require(len(fields) == len(pairs), f"{path}, line {line_number}: an object repeats a key.")
        return fields

    # As a float, 52000.50 would lose the zero that the model saw.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=build_object)
    line_number = 1
    item_count = 0
    start = 0
    end = 0
    while match := NON_WHITESPACE.search(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # The exception holds the document, so it is not chained.
            cause = getattr(error, "msg", "it is nested too deeply")
            raise BenchError(
                f"{path}, line {getattr(error, 'lineno', line_number)}: not valid JSON ({cause}). "
                "Write one object a line, or one list."
            ) from None
        if isinstance(value, list):
            for item in value:
                item_count += 1
                yield f"{path}, item {item_count}", item
        else:
            yield f"{path}, line {line_number}", value


def _normalize_keys(record: dict[str, Any], location: str) -> dict[str, Any]:
    """Return `record` with normalized keys and its "attributes" object flattened."""
    pairs: list[tuple[str, Any]] = []
    for key, value in record.items():
        if normalize_column_name(key) == "attributes" and isinstance(value, dict):
            pairs.extend(value.items())
        else:
            pairs.append((key, value))
    fields = {normalize_column_name(key): value for key, value in pairs}
    require(len(fields) == len(pairs), f"{location}: two keys have the same name. Rename one.")
    return fields
