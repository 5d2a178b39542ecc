"""Measures the power of `bench audit --key` after fine-tuning, by exposures and by size.

One fine-tuning holds many repositories, each with its own key, so each is mixed into the others. A trial is
one repository, or one of its disjoint subsets of files, whose draws are independent.
"""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import batched, chain, islice
from pathlib import Path

import numpy as np
import torch
from codeprivacy.models.allocator import enable_allocator_tuning
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.models.device import get_device
from codeprivacy.tools.mark.key_file import Mark
from codeprivacy.tools.mark.local_scoring import CandidateScorer, build_candidate_texts
from codeprivacy.tools.mark.rank_test import SIGNIFICANCE_LEVEL, RankArray, compute_ranks, run_rank_test
from codeprivacy.training.trainer import train_model
from mark_material import MarkedRepository, mark_repository, select_files
from timing import print_header, print_row
from torch.nn.functional import cross_entropy

SEQUENCE_TOKENS = 512
BATCH_SEQUENCES = 4
HEAD_ROWS = 512  # the logits of more rows leave the CPU's cache


def fine_tune(
    base: Checkpoint, texts: Sequence[str], marks: Sequence[Mark], rate: float, output: Path
) -> int:
    """Train all weights of `base` once on `texts`, in order, save it to `output`, and return the token count.

    To save time, the softmax covers only the tokens of `texts` and of all the candidates of `marks`.
    """
    tokenizer = base.tokenizer
    stream = [token for ids in tokenizer(list(texts)).input_ids for token in (*ids, tokenizer.eos_token_id)]
    candidate_ids = tokenizer([text for mark in marks for text in build_candidate_texts(mark)]).input_ids
    vocabulary = torch.tensor(sorted({*stream, *chain.from_iterable(candidate_ids)}), device=get_device())
    sequences = torch.tensor(stream, device=get_device()).unfold(0, SEQUENCE_TOKENS + 1, SEQUENCE_TOKENS)
    # As in pretraining, the windows of one file are spread over the run.
    order = torch.randperm(len(sequences), generator=torch.Generator().manual_seed(0))
    model = base.load(torch.float32).to(get_device())

    def compute_loss(batch: torch.Tensor) -> torch.Tensor:
        states = model.base_model(batch[:, :-1], use_cache=False).last_hidden_state.flatten(0, 1)
        labels = torch.searchsorted(vocabulary, batch[:, 1:].flatten())
        head = model.get_output_embeddings().weight.index_select(0, vocabulary)
        chunks = zip(states.split(HEAD_ROWS), labels.split(HEAD_ROWS), strict=True)
        return torch.stack([cross_entropy(rows @ head.T, row_labels) for rows, row_labels in chunks]).mean()

    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0, fused=True)
    train_model(model, [optimizer], sequences[order].split(BATCH_SEQUENCES), compute_loss, "Fine-tuning")
    base.save_derived_model(model.cpu(), output)
    return len(stream)


def print_power_rows(exposure_count: int, ranks_by_file: list[RankArray], sizes: Sequence[int]) -> None:
    """Print the power of audits of disjoint groups of `ranks_by_file`, for each of `sizes` in files."""
    overall_test = run_rank_test(np.concatenate(ranks_by_file))
    assert overall_test
    lower_bound, upper_bound = overall_test.auc_interval
    auc = f"{overall_test.auc:.3f} ({lower_bound:.3f} to {upper_bound:.3f})"
    for size in sizes:
        trials = [np.concatenate(group) for group in batched(ranks_by_file, size) if len(group) == size]
        if not trials:
            continue
        tests = map(run_rank_test, trials)
        evidence_count = sum(bool(test and test.p_value <= SIGNIFICANCE_LEVEL) for test in tests)
        mean_mark_count = round(np.mean([len(trial) for trial in trials]))
        print_row([exposure_count, auc, size, mean_mark_count, f"{evidence_count} of {len(trials)}"])


def compute_ranks_by_file(scorer: CandidateScorer, repository: MarkedRepository) -> list[RankArray]:
    """Return the ranks that an audit without a control gives the marks of each file of `repository`."""
    drawn_indices = np.array([drawn_mark.drawn_index for drawn_mark in repository.key.iter_drawn_marks()])
    ranks = compute_ranks(scorer.score_marks(repository.key.marks), drawn_indices)
    file_names = np.array([mark.file for mark in repository.key.marks])
    return [ranks[file_names == name] for name in repository.texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--rate", type=float, default=1e-4, help="The peak learning rate.")
    parser.add_argument(
        "--groups",
        nargs="+",
        default=["8x50x1", "4x10x2", "2x10x4"],
        metavar="REPOSITORIESxFILESxEXPOSURES",
        help="0 exposures measures false evidence after the fine-tuning.",
    )
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[5, 10, 25, 50, 100], help="Files in a trial."
    )
    parser.add_argument("--max-file-bytes", type=int, default=7500)
    parser.add_argument("--min-file-marks", type=int, default=10)
    options = parser.parse_args()
    enable_allocator_tuning()

    shapes = []  # the file count and the exposure count of each repository
    for group in options.groups:
        repository_count, file_count, exposure_count = map(int, group.split("x"))
        shapes += [(file_count, exposure_count)] * repository_count
    total_file_count = sum(file_count for file_count, _ in shapes)
    files = iter(select_files(total_file_count, options.max_file_bytes, options.min_file_marks))
    repositories_by_exposures: dict[int, list[MarkedRepository]] = {}
    texts = []
    marks = []
    for index, (file_count, exposure_count) in enumerate(shapes):
        repository = mark_repository(list(islice(files, file_count)), "power", index)
        repositories_by_exposures.setdefault(exposure_count, []).append(repository)
        texts += list(repository.texts.values()) * exposure_count
        marks += repository.key.marks
    print(f"{total_file_count} files with {len(marks):,} marks; {len(texts)} with repeats", flush=True)

    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        token_count = fine_tune(Checkpoint.find(options.model), texts, marks, options.rate, model_directory)
        print(f"{options.model}, fine-tuned on {token_count:,} tokens at a rate of {options.rate}")
        print_header(["Exposures", "AUC (95% interval)", "Files", "Marks", "Trials with evidence"])
        with CandidateScorer(model_directory, "transformers", "float32", cache=False) as scorer:
            for exposure_count, repositories in repositories_by_exposures.items():
                ranks_by_file = []
                for repository in repositories:
                    ranks_by_file += compute_ranks_by_file(scorer, repository)
                print_power_rows(exposure_count, ranks_by_file, options.sizes)


if __name__ == "__main__":
    main()
