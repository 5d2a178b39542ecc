"""Interprets the findings of gitleaks and TruffleHog."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require
from codeprivacy.data.csv_tables import normalize_column_name
from codeprivacy.data.records import InputRecord
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.tools.unlearn.secrets import find_occurrences, iter_contexts
from codeprivacy.tools.unlearn.secrets_file.corpus import read_named_source
from codeprivacy.tools.unlearn.secrets_file.encodings import find_encoded_text
from codeprivacy.tools.unlearn.secrets_file.entries import SecretEntry, get_label
from codeprivacy.tools.unlearn.secrets_file.values import PARTLY_REDACTED, describe_redaction, validate_value

HOST_OR_PATH = re.compile(r"(https?://)?([a-z0-9-]+\.)+[a-z]{2,10}(:\d+)?/?|(/[a-z_-]{0,15})+")


@dataclass(frozen=True, repr=False)
class ScannerFinding:
    """A scanner's finding. If `is_decoded`, then `file` holds an encoding of `value`."""

    rule: str
    value: str
    file: str
    commit: str
    is_decoded: bool
    snippet: str = ""


def is_scanner_record(row: InputRecord) -> bool:
    """Return whether gitleaks or TruffleHog wrote `row`."""
    keys = row.fields.keys()
    return "ruleid" in keys or "detectorname" in keys or _is_log_line(row)


def parse_scanner_record(row: InputRecord, corpus: Path | None) -> Iterator[SecretEntry | SkippedInput]:
    """Yield the entries of the finding `row`, reading the file that it names from `corpus`."""
    if _is_log_line(row):
        yield SkippedInput("finding", get_label(row), "it is a log line of the scanner", False)
    elif "ruleid" in row.fields:
        yield from _resolve_finding(_parse_gitleaks(row), row, corpus)
    else:
        for finding in _parse_trufflehog(row):
            yield from _resolve_finding(finding, row, corpus)


def convert_sarif(document: dict[str, Any], path: Path) -> Iterator[InputRecord]:
    """Yield each result of the SARIF `document`, read from `path`, as a gitleaks JSON finding."""
    result_count = 0
    try:
        for run in document["runs"]:
            # Other tools put a whole line of code in the snippet, where gitleaks puts the secret.
            require(
                "gitleaks" in run["tool"]["driver"]["name"].lower(),
                f"{path} is a SARIF report of a tool other than gitleaks, so it does not identify the "
                "secrets' values. Give a report of gitleaks or TruffleHog.",
            )
            for result in run["results"] or []:
                result_count += 1
                location = result["locations"][0]["physicalLocation"]
                fields = {
                    "ruleid": result["ruleId"],
                    "secret": location.get("region", {}).get("snippet", {}).get("text"),
                    "file": unquote(location["artifactLocation"]["uri"]),
                    "commit": result.get("partialFingerprints", {}).get("commitSha"),
                    "tags": result.get("properties", {}).get("tags"),
                }
                yield InputRecord(fields, f"{path}, result {result_count}")
    except (AttributeError, LookupError, TypeError):
        raise BenchError(f"{path} is not SARIF as gitleaks writes it. Run gitleaks again.") from None


def _is_log_line(row: InputRecord) -> bool:
    return {"level", "ts", "logger", "msg"} <= row.fields.keys()


def _get_text(row: InputRecord, key: str) -> str:
    value = row.fields.get(key) or ""
    require(isinstance(value, str), f'{row.location}: "{key}" must be text or a number.')
    return value.replace("\r\n", "\n")


def _parse_gitleaks(row: InputRecord) -> ScannerFinding:
    return ScannerFinding(
        rule=_get_text(row, "ruleid"),
        value=_get_text(row, "secret").strip(),
        file=_get_text(row, "file"),
        commit=_get_text(row, "commit"),
        is_decoded="decoded:" in str(row.fields.get("tags")),
        snippet=_get_text(row, "line") or _get_text(row, "match") or _get_text(row, "context"),
    )


def _parse_trufflehog(row: InputRecord) -> Iterator[ScannerFinding]:
    try:
        [source] = row.fields["sourcemetadata"]["Data"].values()
        file = str(source.get("file", ""))
        commit = str(source.get("commit", ""))
    except (AttributeError, LookupError, TypeError, ValueError):
        file = ""
        commit = ""
    is_decoded = _get_text(row, "decodername") not in ("", "PLAIN")
    for value in _split_credential(_get_text(row, "raw").strip(), _get_text(row, "rawv2").strip()):
        yield ScannerFinding(_get_text(row, "detectorname"), value, file, commit, is_decoded)


def _split_credential(raw: str, raw_v2: str) -> list[str]:
    """Return the parts of a credential. For AWS, `raw` is only the key's ID and `raw_v2` adds the secret."""
    if not raw:
        return [raw_v2]
    parts = [part.strip(":; ") for part in raw_v2.split(raw)]
    return [raw, *(part for part in parts if part and not HOST_OR_PATH.fullmatch(part))]


def _resolve_finding(
    finding: ScannerFinding, row: InputRecord, corpus: Path | None
) -> Iterator[SecretEntry | SkippedInput]:
    label = get_label(row)
    value = finding.value
    if not value:
        yield SkippedInput("finding", label, "it names a file but no value; list that file's secrets", True)
        return
    validate_value(value, row.location)
    kind = normalize_column_name(finding.rule)
    source = read_named_source(corpus, finding.commit, finding.file)
    is_in_source = bool(find_occurrences(value, source))
    require(is_in_source or not PARTLY_REDACTED.search(value), describe_redaction(row.location))
    encoded_texts = []
    if finding.is_decoded or not is_in_source:
        encoded_texts = find_encoded_text(value, source)
    yield SecretEntry(
        label,
        kind,
        value,
        corpus_contexts=tuple(iter_contexts(value, source)),
        file_contexts=tuple(iter_contexts(value, finding.snippet)),
        is_encoded_in_corpus=bool(encoded_texts),
    )
    for text in encoded_texts:
        yield SecretEntry(label, f"{kind}_encoded", text, corpus_contexts=tuple(iter_contexts(text, source)))
    if finding.is_decoded and not encoded_texts and not is_in_source:
        reason = "the scanner decoded it, and its encoded text is unknown; give the --corpus that was scanned"
        yield SkippedInput("finding", label, reason, True)
