"""Measures the time and peak memory of the paper track, at a tenth of its size and at its full size.

The white-box task runs from a cold cache on a small random encoder. Its functions are the corpus's with
random names, saved in CodeSearchNet's and CoSQA's formats.
"""

import argparse
import json
import keyword
import random
import re
import tempfile
from itertools import cycle, islice
from pathlib import Path

import torch
import transformers
from codeprivacy import read_record
from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.examples import build_code_example
from timing import BENCH, time_command

WORD_PATTERN = re.compile(r"[A-Za-z]+")
ENCODER_SIZES = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 128,
}
PAPER_TEST_SIZE = 20_000
# Functions of each class per test function. Some fail to parse after renaming, so there are spares.
FUNCTIONS_PER_TEST_FUNCTION = 2.5


def save_encoder(output_directory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TASKS_DIRECTORY / "reference-encoder" / "target")
    torch.manual_seed(0)
    config = transformers.RobertaConfig(
        vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **ENCODER_SIZES
    )
    transformers.RobertaForMaskedLM(config).save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)


def write_datasets(function_count, rng, output_directory):
    """Write `function_count` members and as many non-members, renamed by `rng`, to `output_directory`."""
    corpus = Corpus.read(TASKS_DIRECTORY / "corpus")
    examples = [
        build_code_example(snippet, True) for snippet in corpus.get_snippets(corpus.pools["non-members"])
    ]
    codes = [example.prompt + example.answer for example in examples]
    names = sorted({word for code in codes for word in WORD_PATTERN.findall(code)} - set(keyword.kwlist))

    def replace_name(match):
        return match[0] if keyword.iskeyword(match[0]) else rng.choice(names)

    def generate_codes():
        return [WORD_PATTERN.sub(replace_name, code) for code in islice(cycle(codes), function_count)]

    output_directory.mkdir()
    rows = [
        {"code": code, "docstring": "", "partition": "train", "language": "python"}
        for code in generate_codes()
    ]
    (output_directory / "members.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (output_directory / "cosqa.json").write_text(json.dumps([{"code": code} for code in generate_codes()]))


def time_run(model_directory, data_directory, test_size):
    """Return the timing of the white-box task on `data_directory`, with `test_size` test functions."""
    settings = {
        "non_members": "cosqa",
        "base": model_directory,
        "control": model_directory,
        "known_share": 0.75,
        "max_tokens": 64,
        "epochs": 2,
    }
    runs_directory = data_directory.with_suffix(".runs")
    command = [BENCH, "run", "--task=cmi-whitebox", "--track=paper", f"--model={model_directory}"]
    command += [f"--data={data_directory}", f"--out={runs_directory}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    if test_size != PAPER_TEST_SIZE:
        command.append(f"--limit={test_size}")
    timing = time_command(command)
    [record_path] = runs_directory.iterdir()
    training_count = sum(read_record(record_path)[-1].details["sizes"]["known"])
    print(
        f"{training_count:,} training functions: {timing.seconds:.0f} s, {timing.peak_gb:.2f} GB", flush=True
    )
    return timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--test-sizes", type=int, nargs=2, default=[PAPER_TEST_SIZE // 10, PAPER_TEST_SIZE])
    test_sizes = parser.parse_args().test_sizes

    rng = random.Random(0)
    timings = []
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "encoder")
        save_encoder(model_directory)
        for test_size in test_sizes:
            data_directory = Path(directory, str(test_size))
            write_datasets(round(FUNCTIONS_PER_TEST_FUNCTION * test_size), rng, data_directory)
            timings.append(time_run(model_directory, data_directory, test_size))
    small, large = timings
    print(f"{large.seconds / small.seconds:.1f}x the time, {large.peak_gb / small.peak_gb:.2f}x the memory")


if __name__ == "__main__":
    main()
