"""Partitions the corpus into its pools: `python -m codeprivacy.data.build_pools [DIRECTORY]`."""

import json
import sys
from pathlib import Path

from codeprivacy.core.files import write_text
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.core.progress import log_info
from codeprivacy.data.corpus import Corpus, partition_ids
from codeprivacy.data.duplicates import deduplicate_snippets


def write_pools(corpus_directory: Path) -> None:
    """Write `pools.json` for the `corpus.toml` in `corpus_directory`."""
    corpus = Corpus.read(corpus_directory)
    candidates = corpus.extract_candidates()
    unique_snippets = deduplicate_snippets(candidates[snippet_id] for snippet_id in sorted(candidates))
    log_info(f"{len(candidates):,} functions, {len(unique_snippets):,} without duplicates")
    pools = partition_ids([snippet.id for snippet in unique_snippets], corpus.sizes, corpus.seed)
    write_text(corpus_directory / "pools.json", json.dumps(pools, indent=0) + "\n")


if __name__ == "__main__":
    write_pools(Path(sys.argv[1]) if len(sys.argv) > 1 else TASKS_DIRECTORY / "corpus")
