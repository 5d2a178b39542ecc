"""Times `bench score` against human-eval's command, and compares their verdicts.

It runs the canonical solutions, and the samples of any given humaneval record. human-eval has no sandbox, so
pass only a record whose code you trust.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from codeprivacy import read_record
from human_eval.data import read_problems, stream_jsonl, write_jsonl
from timing import BENCH, HUMAN_EVAL, time_command


def compare_executors(name, samples, round_count):
    """Print the median times of `round_count` rounds on `samples`, which are (problem id, completion)."""
    peer_seconds = []
    bench_seconds = []
    with tempfile.TemporaryDirectory() as directory:
        samples_path = Path(directory, "samples.jsonl")
        runs_directory = Path(directory, "runs")
        write_jsonl(
            str(samples_path), [{"task_id": problem_id, "completion": code} for problem_id, code in samples]
        )
        peer_command = [*HUMAN_EVAL, samples_path]
        bench_command = [BENCH, "score", samples_path, "--task", "humaneval", "--out", runs_directory]
        for _ in range(round_count):
            peer_seconds.append(time_command(peer_command).seconds)
            bench_seconds.append(time_command(bench_command).seconds)
        peer_rows = list(stream_jsonl(f"{samples_path}_results.jsonl"))
        [result] = read_record(next(runs_directory.iterdir()))

    peer_passes = {(row["task_id"], row["completion"]): row["passed"] for row in peer_rows}
    examples = result.examples
    disagreements = [
        (problem_id, verdict)
        for problem_id, code, verdict in zip(
            examples["id"], examples["completion"], examples["verdict"], strict=True
        )
        if peer_passes[problem_id, code] != (verdict == "passed")
    ]
    peer_median = statistics.median(peer_seconds)
    bench_median = statistics.median(bench_seconds)
    print(
        f"{name}: human-eval {peer_median:.2f} s, bench {bench_median:.2f} s, "
        f"{peer_median / bench_median:.1f}x"
    )
    print(f"  {result.counts.get('passed', 0)} of {len(samples)} pass; verdicts that differ: {disagreements}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="of the canonical solutions")
    parser.add_argument("--copies", type=int, default=10, help="of each solution in the large workload")
    arguments = parser.parse_args()

    solutions = [
        (problem_id, problem["canonical_solution"]) for problem_id, problem in read_problems().items()
    ]
    compare_executors("canonical", solutions, arguments.rounds)
    # The comments make the copies distinct programs.
    copies = [
        (problem_id, f"{code}# {index}\n")
        for index in range(arguments.copies)
        for problem_id, code in solutions
    ]
    compare_executors(f"canonical x{arguments.copies}", copies, 1)
    for path in arguments.records:
        examples = read_record(path)[0].examples
        compare_executors(path.name, list(zip(examples["id"], examples["completion"], strict=True)), 1)


if __name__ == "__main__":
    main()
