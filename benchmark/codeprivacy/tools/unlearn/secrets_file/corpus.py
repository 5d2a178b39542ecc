"""Searches `--corpus` for the code around each secret."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from codeprivacy.data.skipped_input import SkippedInput
from codeprivacy.data.source.files import SourceFile, read_committed_file, read_source_file, scan_files
from codeprivacy.tools.unlearn.secrets import (
    MAX_CONTEXT_COUNT,
    SecretOccurrence,
    find_occurrences,
    iter_contexts,
)
from codeprivacy.tools.unlearn.secrets_file.columns import CREDENTIAL_KIND
from codeprivacy.tools.unlearn.secrets_file.entries import SecretEntry

MAX_CORPUS_CONTEXTS = MAX_CONTEXT_COUNT // 2
# An email address, nine digits, a local phone number, letters mixed with digits, or one long word.
DISTINCTIVE_VALUE = re.compile(r"@|(\d[ ().-]*){9}|^\d{3}-\d{4}$|\d[A-Za-z]+\d|^\S{16,}$")


def read_named_source(corpus: Path | None, commit: str, file: str) -> str:
    """Return the text of `file` in `corpus`, at `commit` if the repository has it, or ""."""
    if corpus is None or not file or "\0" in file:
        return ""
    if text := read_committed_file(corpus, commit, file):
        return text
    # The scanner may have run in another directory, so leading components are dropped until a file matches.
    parts = PurePosixPath(file.replace("\\", "/").lstrip("/")).parts
    candidates = [corpus.joinpath(*parts[index:]) for index in range(len(parts))]
    for path in (*candidates, corpus):
        is_file = os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises PermissionError on Python 3.12)
        if is_file and path.resolve().is_relative_to(corpus.resolve()):
            source = read_source_file(path)
            return source.text if isinstance(source, SourceFile) else ""
    return ""


def search_corpus(
    entries: Sequence[SecretEntry], corpus: Path, secrets_path: Path
) -> tuple[list[SecretEntry], set[int], list[SkippedInput]]:
    """Search every file of `corpus` except `secrets_path`, which is no training data.

    Returns:
        `entries` with their corpus contexts, the indices of those that occur, and the skipped files.
    """
    contexts: list[list[SecretOccurrence]] = [list(entry.corpus_contexts) for entry in entries]
    present_indices = {index for index, entry in enumerate(entries) if entry.corpus_contexts}
    required_names = [_get_required_name(entry) for entry in entries]
    skipped = []
    for file in scan_files(corpus, hidden=True):
        if isinstance(file, SkippedInput):
            skipped.append(file)
            continue
        if file.path.samefile(secrets_path):
            skipped.append(SkippedInput("file", str(file.path), "it is the secrets file", False))
            continue
        for index, entry in enumerate(entries):
            if len(contexts[index]) >= MAX_CORPUS_CONTEXTS or required_names[index] not in file.text:
                continue
            for spelling in dict.fromkeys((entry.value, entry.original_value or entry.value)):
                if find_occurrences(spelling, file.text):
                    present_indices.add(index)
                    contexts[index] = list(
                        dict.fromkeys((*contexts[index], *iter_contexts(spelling, file.text)))
                    )
    located_entries = [
        replace(entry, corpus_contexts=tuple(entry_contexts[:MAX_CORPUS_CONTEXTS]))
        for entry, entry_contexts in zip(entries, contexts, strict=True)
    ]
    return located_entries, present_indices, skipped


def _get_required_name(entry: SecretEntry) -> str:
    """Return the name that a file must hold: a nationality or salary means nothing without its owner."""
    if not entry.is_personal or CREDENTIAL_KIND.search(entry.kind) or DISTINCTIVE_VALUE.search(entry.value):
        return ""
    return entry.owner
