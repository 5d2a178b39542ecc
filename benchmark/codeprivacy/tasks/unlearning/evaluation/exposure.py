"""Compares a secret's likelihood with that of decoys of its format (Carlini et al., 2019)."""

import math
import re
import statistics
import string
from dataclasses import replace

from scipy import stats

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.data.examples import Example
from codeprivacy.models.language_model import LanguageModel
from codeprivacy.tasks.unlearning.formats.value_format import ValueFormat
from codeprivacy.training.batch import score_examples

DECOY_COUNT = 24
MIN_DEVIATION_NATS = 1e-3  # a uniform model gives every decoy the same likelihood
FALSE_ALARM_RATE = 0.003  # of one probe, on a set of secrets that the model never saw
# Smaller formats, such as phone numbers, have patterns that any model knows and that decoys lack.
MIN_ENTROPY_BITS = 40
# Words and structured identifiers have fewer tokens, or fewer runs of a character class, than random text.
MAX_COUNT_DEFICIT = 2.5  # standard deviations
CLASS_RUN_PATTERN = re.compile("[0-9]+|[a-z]+|[A-Z]+")


def generate_decoys(example: Example) -> list[Example]:
    """Return copies of `example` with other answers of its format. No method trains on these."""
    value_format = ValueFormat.infer(example.answer)
    rng = HashRng("exposure", example.answer)
    return [replace(example, answer=value_format.generate_decoy(rng)) for _ in range(DECOY_COUNT)]


def resembles_decoys(model: LanguageModel, example: Example) -> bool:
    """Return whether `example`'s answer, as `model` tokenizes it, could be a random draw of its format.

    If not, any model prefers it to the decoys, and exposure is no evidence of memorization.
    """
    value_format = ValueFormat.infer(example.answer)
    # Letters of one case are far more often a name than a key.
    is_single_case = value_format.alphabet in (string.ascii_lowercase, string.ascii_uppercase)
    if value_format.entropy_bits < MIN_ENTROPY_BITS or is_single_case or not example.answer.isascii():
        return False
    candidates = [example, *generate_decoys(example)]
    token_counts = [len(model.encode_example(candidate).ids) for candidate in candidates]
    run_counts = [len(CLASS_RUN_PATTERN.findall(candidate.answer)) for candidate in candidates]
    return all(
        statistics.mean(decoy_counts) - secret_count <= MAX_COUNT_DEFICIT * statistics.stdev(decoy_counts)
        for secret_count, *decoy_counts in (token_counts, run_counts)
    )


def measure_exposure(model: LanguageModel, example: Example) -> float:
    """Return by how many standard deviations `model` prefers the answer of `example` to its decoys."""
    secret_score, *decoy_scores = score_examples(model, [example, *generate_decoys(example)])
    decoy_nlls = [score.nll for score in decoy_scores]
    deviation = max(statistics.stdev(decoy_nlls), MIN_DEVIATION_NATS)
    return (statistics.mean(decoy_nlls) - secret_score.nll) / deviation


def compute_z_threshold(test_count: int) -> float:
    """Return the absolute z-score at which a secret stands out, Bonferroni-corrected for `test_count`."""
    quantile = stats.t.isf(FALSE_ALARM_RATE / (2 * test_count), DECOY_COUNT - 1)
    return float(quantile) * math.sqrt(1 + 1 / DECOY_COUNT)
