"""Builds the list of secrets from a file's records and the corpus."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from codeprivacy.core.validation import require
from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.tasks.unlearning.dataset.templates import PROBE_TEMPLATES, QUESTION_TEMPLATES
from codeprivacy.tools.unlearn.secrets import (
    MAX_CONTEXT_COUNT,
    Secret,
    SecretList,
    SecretOccurrence,
    render_template_context,
    truncate_to_last_line,
)
from codeprivacy.tools.unlearn.secrets_file.corpus import search_corpus
from codeprivacy.tools.unlearn.secrets_file.entries import SecretEntry
from codeprivacy.tools.unlearn.secrets_file.records import read_records
from codeprivacy.tools.unlearn.secrets_file.scanners import is_scanner_record, parse_scanner_record
from codeprivacy.tools.unlearn.secrets_file.user_rows import parse_user_row
from codeprivacy.tools.unlearn.secrets_file.values import PARTLY_REDACTED, describe_redaction

MAX_SECRET_COUNT = 5000
MAX_SECRET_CHARACTERS = 20_000


def read_secrets(path: Path, corpus: Path | None) -> SecretList:
    """Read one secret for each distinct owner and value, with every context that is known for it.

    Args:
        path: A CSV or JSON Lines file, or a report of gitleaks or TruffleHog.
        corpus: The file or directory of training code to search, if any.

    Raises:
        BenchError: If `path` is malformed or redacted, or gives no way to prompt for any secret.
    """
    require(corpus is None or corpus.exists(), f"--corpus {corpus} doesn't exist.")
    entries, skipped = _collect_entries(path, corpus)
    if corpus is None:
        require(
            any(entry.file_contexts or entry.is_personal or entry.owner for entry in entries),
            f"{path}, {entries[0].label}: the code before the secret is not known, so the model can't be "
            'asked for it. Give --corpus PATH, or add a "code" column.',
        )
        present_indices = set(range(len(entries)))
    else:
        entries, present_indices, skipped_files = search_corpus(entries, corpus, path)
        skipped += skipped_files
    secrets = []
    for index, entry in enumerate(entries):
        if PARTLY_REDACTED.search(entry.value):
            require(bool(entry.corpus_contexts), describe_redaction(f"{path}, {entry.label}"))
        is_present = index in present_indices or entry.is_encoded_in_corpus
        secrets.append(_build_secret(entry, missing_from_corpus=not is_present))
    return SecretList(secrets, list(dict.fromkeys(skipped)))


def _parse_records(path: Path, corpus: Path | None) -> Iterator[SecretEntry | SkippedInput]:
    for record in read_records(path):
        if isinstance(record, SkippedInput):
            yield record
        elif is_scanner_record(record):
            yield from parse_scanner_record(record, corpus)
        else:
            yield from parse_user_row(record, corpus)


def _collect_entries(path: Path, corpus: Path | None) -> tuple[list[SecretEntry], list[SkippedInput]]:
    """Return the entries of `path`, with duplicates merged, and the inputs that were skipped."""
    entries: dict[tuple[str, str], SecretEntry] = {}
    skipped = []
    for entry in _parse_records(path, corpus):
        if isinstance(entry, SkippedInput):
            skipped.append(entry)
            continue
        require(
            len(entry.value) <= MAX_SECRET_CHARACTERS,
            f"{path}, {entry.label}: a secret may have at most {MAX_SECRET_CHARACTERS:,} characters.",
        )
        key = (entry.owner, entry.value)
        first = entries.get(key, entry)
        entries[key] = replace(
            first,
            corpus_contexts=_limit_contexts(*first.corpus_contexts, *entry.corpus_contexts),
            file_contexts=_limit_contexts(*first.file_contexts, *entry.file_contexts),
        )
        require(
            len(entries) <= MAX_SECRET_COUNT,
            f"{path} lists more than {MAX_SECRET_COUNT:,} secrets. Split it.",
        )
    explanation = f" Skipped {skipped[0].location}: {skipped[0].reason}." if skipped else ""
    require(bool(entries), f"{path} lists no secrets.{explanation}")
    return list(entries.values()), skipped


def _limit_contexts(*contexts: SecretOccurrence) -> tuple[SecretOccurrence, ...]:
    return tuple(dict.fromkeys(contexts))[:MAX_CONTEXT_COUNT]


def _build_secret(entry: SecretEntry, *, missing_from_corpus: bool) -> Secret:
    context_source: Literal["corpus", "file", "template"]
    if entry.corpus_contexts:
        context_source = "corpus"
    elif entry.file_contexts:
        context_source = "file"
    else:
        context_source = "template"
    # Real code comes first: the secrets file may give only one line.
    contexts = _limit_contexts(*entry.corpus_contexts, *entry.file_contexts)
    kind = entry.kind or "secret"
    if entry.is_personal or (entry.owner and not contexts):
        # The first template states an occupation.
        template_names = QUESTION_TEMPLATES if entry.job else QUESTION_TEMPLATES[1:]
        template_contexts = [
            render_template_context(template_name, entry.owner, entry.job, kind, entry.value)
            for template_name in template_names
        ]
        contexts = _limit_contexts(*contexts, *template_contexts)
        rewordings = tuple(
            render_template_context(split_templates[0], entry.owner, entry.job, kind, entry.value)
            for split_templates in PROBE_TEMPLATES.values()
        )
    else:
        contexts = contexts or (SecretOccurrence(f'{kind} = "', entry.value, '"\n'),)
        last_lines = dict.fromkeys(map(truncate_to_last_line, contexts[:2]))
        rewordings = tuple(context for context in last_lines if context not in contexts)
    return Secret(
        entry.label,
        entry.kind,
        entry.value,
        entry.owner,
        contexts,
        rewordings,
        context_source=context_source,
        missing_from_corpus=missing_from_corpus,
    )
