"""Runs every script in perf/ at a tiny size. No test asserts a time."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, SHARED

PERF_DIRECTORY = ROOT / "perf"
# Other scripts import these, and they have no command line.
MODULE_NAMES = {
    "audit_material.py",
    "beam_search.py",
    "gpu_inputs.py",
    "mark_material.py",
    "timing.py",
    "workloads.py",
}
GENERATOR = "distilbert/distilgpt2"


@dataclass(frozen=True)
class ScriptCase:
    """A `command` whose output matches `expected_pattern`. `{name}` in it is the fixture `name`."""

    command: str
    expected_pattern: str
    can_run: bool = True


QUICK_CASES = [
    ScriptCase("judge.py", r"direct: 198 of 200, kappa 0\.97"),
    ScriptCase("generative_board.py", r"against wbc: 1\.\d+x"),
    ScriptCase("unlearning_board.py", r"(?s)`twin` \| twin \| 0\.00.*Low-rank projection.*Version 1"),
]
SLOW_CASES = [
    ScriptCase(
        "audit_speed.py --functions 20 --model {small_generator}/target/target "
        "--control {small_generator}/base",
        r"cached: .* GB, .*20",
    ),
    ScriptCase(
        "audit_study.py --dev --audits 1 --target {small_generator}/target --corpus {small}/corpus "
        "--control {small_generator}/base",
        r"The same projects \| unseen \| 2 \| \d",
    ),
    ScriptCase(
        f"embedding.py --functions 4 --auc-functions 20 --model {ROOT}/tasks/reference-encoder/target",
        r"(?s)cosine to the peer (0\.99|1\.0).*AUC in bfloat16",
        can_run=bool(find_spec("sentence_transformers")),
    ),
    ScriptCase("everything.py report --scales 1 --out rows.json", r"`report` \| 2 results \| \d"),
    ScriptCase("coding_boards.py --list --refresh --tasks mbxp", r"gpt2 \| mbxp"),
    # A real run needs a virtual environment with evalplus.
    ScriptCase("evalplus_agreement.py --help", r"--peer-data"),
    ScriptCase(
        "mark_null.py --models EleutherAI/pythia-14m --files 3 --keys 5", r"pythia-14m \| \d+ \| \d of 5"
    ),
    ScriptCase(
        "mark_power.py --groups 1x3x1 --sizes 3 --max-file-bytes 2500 --min-file-marks 8",
        r"\| 3 \| \d+ \| \d of 1",
    ),
    ScriptCase("mark_projects.py --help", r"--url-template"),  # a real run clones from GitHub
    ScriptCase(
        f"roberta_scale.py --recipe {ROOT}/tests/perf/tiny-encoder.toml --out scale --epochs 3 --rates 0.001",
        r"(?s)whitebox .*recall-stack.*The shadow, 3 epochs",
    ),
    ScriptCase(
        "shadow_fidelity.py --task {small}/graybox --epochs 1 --rates 0.001",
        r"The shadow, 1 epochs at 0\.001 \| -?\d",
    ),
    ScriptCase("audit_repositories.py --help", r"--url-template"),  # a real run clones from GitHub
    ScriptCase("executor.py --rounds 1 --copies 1", r"164 of 164 pass; verdicts that differ: \[\]"),
    ScriptCase(
        f"generation.py one-prompt --model {GENERATOR} --precision float32 --out runs", r"generate: .*1 of 1"
    ),
    ScriptCase(f"generation_peers.py generate_batch {GENERATOR} float32 1 1 2", r'"texts": \[".+"\]'),
    ScriptCase("guess_search.py ga --task {small_coder}/forget --count 2", r"0 to 8 \| 2 \| \d \| 2"),
    ScriptCase("gpu.py --tiny", r"(?s)bfloat16: .*ga-kl.*plain loop: .*x ours"),
    ScriptCase("gpu_paths.py --device cpu", r"(?s)prepare \| equal.*unlearn \| equal.*fsdp \| equal"),
    ScriptCase("leaderboard.py --entries 1", r"A board of \d+ rows", can_run=bool(shutil.which("chromium"))),
    ScriptCase("leak_prompts.py transformers --task {small_coder}/forget", r"30 prompts"),
    ScriptCase(
        f"mbxp_canonical.py {SHARED}/mbxp --languages python --limit 3",
        r"python: .'passed': 3. of 3",
        can_run=SHARED.is_dir(),
    ),
    ScriptCase("membership.py {small}/graybox", r"(?s)doc-distance.*repeated: \d"),
    ScriptCase("new_seed.py seed ga ga-gd --task {small_coder}/forget --share 0.3", r"ga minus ga-gd: "),
    ScriptCase(
        "new_seed.py seed ga ga-gd --task {small_coder}/forget --share 0.3 --all-parameters",
        r"ga minus ga-gd: ",
    ),
    ScriptCase("paper_scale.py --test-sizes 60 120", r"x the time, .*x the memory"),
    ScriptCase(f"paper_tables.sh {SHARED} tables known", r"report/report\.html", can_run=SHARED.is_dir()),
    ScriptCase(
        "removal.py reference --task {small_coder}/forget --count 2 --limit 1 --directory removal",
        r"original model: .* finds 2 of 2\nsaved model: .* finds \d of 2",
    ),
    ScriptCase(
        f"scoring_peers.py lm-eval float32 texts.json {GENERATOR}",
        r"2 outputs",
        can_run=bool(find_spec("lm_eval")),
    ),
    ScriptCase(
        "shared_pass.py --task {small_generator}/generative --functions 10 --precision float32",
        r"min-k-plus, control_score: correlation (0\.99|1\.0)",
    ),
    ScriptCase("tune.py min-k --task {small_generator}/generative", r"min-k best: .'share'"),
    ScriptCase("tune_unlearners.py trials wga --task {small_coder}/forget", r"`wga` \| `rate=.* \| 6 \|"),
    ScriptCase(
        "unlearning_steps.py --steps 2 --task {small_coder}/forget",
        r"sequential: .* losses differ by (\d\.\de-0[4-9]|0\.0e)",
    ),
]


def get_script_name(case):
    return case.command.split()[0]


def create_parameters(cases, *marks):
    return [pytest.param(case, id=get_script_name(case), marks=marks) for case in cases]


@pytest.mark.parametrize(
    "case", create_parameters(QUICK_CASES) + create_parameters(SLOW_CASES, pytest.mark.slow)
)
def test_script_runs_at_a_tiny_size(case, request):
    if not case.can_run:
        pytest.skip("its peer, browser or data is not installed")
    fixtures = {name: request.getfixturevalue(name) for name in re.findall(r"{(\w+)}", case.command)}
    environment = dict(os.environ)
    if fixtures.keys() & {"small", "small_generator"}:
        extra_url = request.getfixturevalue("index").settings["PIP_INDEX_URL"]
        environment["PIP_EXTRA_INDEX_URL"] = extra_url
    if case.command.startswith("paper_tables.sh"):
        paper = request.getfixturevalue("paper")
        model_settings = " ".join(f"--set {key}={paper.settings[key]}" for key in ("base", "control"))
        environment |= {"MODEL": paper.target, "SWEEP_OPTIONS": model_settings}
    Path("texts.json").write_text('["def f(): pass", "x = 1"]')

    script_name, *arguments = case.command.format(**fixtures).split()
    interpreter = sys.executable if script_name.endswith(".py") else "sh"
    command = [interpreter, PERF_DIRECTORY / script_name, *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr[-3000:]
    assert re.search(case.expected_pattern, process.stdout), process.stdout


def test_every_script_has_a_case():
    script_names = {path.name for path in PERF_DIRECTORY.iterdir() if path.suffix in (".py", ".sh")}
    assert script_names - MODULE_NAMES == set(map(get_script_name, QUICK_CASES + SLOW_CASES))


def test_every_module_imports():
    module_names = sorted(path.stem for path in PERF_DIRECTORY.glob("*.py"))
    command = [sys.executable, "-c", f"import {', '.join(module_names)}"]
    process = subprocess.run(command, cwd=PERF_DIRECTORY, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
