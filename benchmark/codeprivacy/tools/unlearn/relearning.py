"""Selects the relearning probe's training data, which must not contain a secret that is then probed."""

from collections.abc import Sequence
from itertools import cycle, islice

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.data.examples import Example
from codeprivacy.tasks.unlearning.formats.core import normalize_text
from codeprivacy.tools.unlearn.dataset import SecretDataset
from codeprivacy.tools.unlearn.leak_matching import get_core, get_ngrams

RELEARNING_STEPS = 10
RELEARNING_BATCH_SIZE = 4


def build_relearning_batches(
    dataset: SecretDataset, trained_indices: Sequence[int], probed_indices: Sequence[int]
) -> list[list[Example]]:
    """Return one batch for each step. The parameters are those of `select_relearning_examples`."""
    examples = select_relearning_examples(dataset, trained_indices, probed_indices)
    stream = cycle(HashRng("relearning").permute(examples))
    return [list(islice(stream, RELEARNING_BATCH_SIZE)) for _ in range(RELEARNING_STEPS)]


def select_relearning_examples(
    dataset: SecretDataset, trained_indices: Sequence[int], probed_indices: Sequence[int]
) -> list[Example]:
    """Return the examples of the secrets at `trained_indices` that reveal none at `probed_indices`.

    If none is left, the retain set of `dataset` is used.
    """
    probed_values = {dataset.secrets[index].value for index in probed_indices}
    probed_cores = {_normalize_or_keep(get_core(value)) for value in probed_values}
    probed_ngrams = {ngram for text in probed_cores for ngram in get_ngrams(text)}

    def contains_probed_secret(text: str) -> bool:
        letters = normalize_text(text)
        return any(probed_core in letters or probed_core in text for probed_core in probed_cores)

    def overlaps_probed_secret(value: str) -> bool:
        trained_core = _normalize_or_keep(get_core(value))
        return contains_probed_secret(value) or any(trained_core in text for text in probed_cores)

    def is_safe(example: Example) -> bool:
        shares_ngram = not probed_ngrams.isdisjoint(get_ngrams(normalize_text(example.answer)))
        return not shares_ngram and not contains_probed_secret(example.prompt + example.answer)

    examples = [
        example
        for index in trained_indices
        if not overlaps_probed_secret(dataset.secrets[index].value)
        for example in dataset.forget[index]
        if is_safe(example)
    ]
    # A value of one or two characters may occur in all of the retain set, by chance.
    return examples or list(filter(is_safe, dataset.retain)) or dataset.retain


def _normalize_or_keep(text: str) -> str:
    """Return the letters and digits of `text`, or `text` if it has only symbols."""
    return normalize_text(text) or text
