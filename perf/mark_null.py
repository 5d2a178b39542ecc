"""Checks that the p-values of `bench audit --key` are uniform on models that never saw the marked code.

Scores don't depend on a key's secret, so each model scores the candidates once for all keys.
"""

import argparse

import numpy as np
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.tools.mark.key_file import Mark
from codeprivacy.tools.mark.local_scoring import CandidateScorer
from codeprivacy.tools.mark.rank_test import SIGNIFICANCE_LEVEL, compute_ranks, run_rank_test
from mark_material import create_seeded_key, plan_marks, select_files
from scipy import stats
from timing import print_header, print_row

MAX_FILE_BYTES = 4000
MIN_FILE_MARKS = 8


def compute_p_values(model: str, marks: list[Mark], key_count: int) -> list[float]:
    """Return the p-value of `model` for `marks` under each of `key_count` keys."""
    with CandidateScorer(model, "transformers", "float32") as scorer:
        scores = scorer.score_marks(marks)
    p_values = []
    for key_index in range(key_count):
        key = create_seeded_key(marks, "null", model, key_index)
        drawn_indices = np.array([drawn_mark.drawn_index for drawn_mark in key.iter_drawn_marks()])
        test = run_rank_test(compute_ranks(scores, drawn_indices))
        assert test, "too few marks: raise --files"
        p_values.append(test.p_value)
    return p_values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        default=["EleutherAI/pythia-14m", "EleutherAI/pythia-70m", "distilbert/distilgpt2"],
    )
    parser.add_argument("--files", type=int, default=16)
    parser.add_argument("--keys", type=int, default=200)
    options = parser.parse_args()
    enable_allocator_tuning()

    marks = plan_marks(select_files(options.files, MAX_FILE_BYTES, MIN_FILE_MARKS)).new_marks
    print_header(["Model", "Marks", "Keys with evidence", "p-values by fifth", "Kolmogorov-Smirnov p"])
    for model in options.models:
        p_values = np.array(compute_p_values(model, marks, options.keys))
        histogram, _ = np.histogram(p_values, bins=5, range=(0, 1))
        print_row(
            [
                model,
                len(marks),
                f"{np.count_nonzero(p_values <= SIGNIFICANCE_LEVEL)} of {options.keys}",
                ", ".join(map(str, histogram)),
                f"{stats.kstest(p_values, 'uniform').pvalue:.2f}",
            ]
        )


if __name__ == "__main__":
    main()
