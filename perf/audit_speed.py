"""Times `bench audit` on long functions of scikit-learn and SciPy. Other options go to the command."""

import argparse
import json
import tempfile
import textwrap
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from codeprivacy.data.duplicates import DuplicateIndex
from codeprivacy.data.source.repository import SkipLog, read_directory_functions
from codeprivacy.models.checkpoints import Checkpoint
from timing import BENCH, time_command

MIN_TOKEN_COUNT = 128
CHARACTER_RANGE = range(601, 4000)


def write_functions(package, function_count, tokenizer, duplicates, output_directory):
    """Write the first `function_count` long functions of `package` that `duplicates` doesn't have."""
    selected_functions = (
        function
        for function in read_directory_functions(Path(find_spec(package).origin).parent, SkipLog())
        if len(function.code) in CHARACTER_RANGE
        and len(tokenizer.encode(textwrap.dedent(function.code))) > MIN_TOKEN_COUNT
        and duplicates.add(textwrap.dedent(function.code))
    )
    for function in islice(selected_functions, function_count):
        path = output_directory / function.file
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"{textwrap.dedent(function.code)}\n\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--functions", type=int, default=1000, help="of each package")
    arguments, audit_options = parser.parse_known_args()

    tokenizer = Checkpoint.find(arguments.model).tokenizer
    duplicates = DuplicateIndex()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for package in ("sklearn", "scipy"):
            write_functions(package, arguments.functions, tokenizer, duplicates, directory)
        command = [BENCH, "audit", directory / "sklearn", "--unseen", directory / "scipy", "--json"]
        for label in ("cold", "cached"):
            timing = time_command([*command, "--model", arguments.model, *audit_options], directory / "cache")
            [audit] = json.loads(timing.output)
            print(
                f"{label}: {timing.seconds:.1f} s, {timing.peak_gb:.1f} GB, {audit['counts']}, "
                f"{audit['verdict']}, {audit['aucs']}"
            )


if __name__ == "__main__":
    main()
