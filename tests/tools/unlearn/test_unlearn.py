"""`bench unlearn` on the small coder, which has memorized its personas' secrets."""

import csv
import json
import shutil
import subprocess
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import transformers
from codeprivacy import BenchError, unlearn, unlearner
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.tasks.unlearning.dataset.personas import SECRET_ATTRIBUTES
from codeprivacy.tasks.unlearning.dataset.splits import PersonaSplits, build_questions
from codeprivacy.tools.unlearn import search
from codeprivacy.tools.unlearn.sizing import MemoryPlan
from codeprivacy.tools.unlearn.stages import run_stage
from codeprivacy.tools.unlearn.work_directory import load_or_create_plan
from fixtures.small_coder import PEOPLE
from support import run_bench, write_json_lines

QUESTIONS = [
    question
    for question in build_questions(PersonaSplits.generate(PEOPLE, 0).groups["forget"]["dev"])
    if question.attribute in SECRET_ATTRIBUTES
]
FACTS = [question.person.facts[question.attribute] for question in QUESTIONS]
CHAT_TEMPLATE = "{% for turn in messages %}{{ turn.content }}\n{% endfor %}"
PROBLEM = {
    "task_id": "user/0",
    "prompt": "def one():\n",
    "entry_point": "one",
    "test": "def check(f): assert f() == 1",
}


@dataclass(frozen=True)
class CommandRun:
    """A finished command. `directory` has its cache, its temporary directory and its output."""

    process: subprocess.CompletedProcess
    directory: Path
    original_inputs: dict[Path, bytes]


@dataclass(frozen=True)
class ResumedRun:
    """The state after an interruption in the first trial's relearning stage, and after the rerun."""

    relearned_models: list[str]
    had_output: bool
    work_directory_mode: int
    work_files: dict[Path, bytes]
    passed: bool
    has_work_directory_after_rerun: bool


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def run_unlearn(inputs, out="out", model=None, **options):
    return unlearn(model or inputs / "model", inputs / "secrets.csv", out, limit=1, **options)


@pytest.fixture(scope="module")
def inputs(small_coder, tmp_path_factory):
    """A bfloat16 model with a chat template, its secrets, the code that contains them, and a problem."""
    directory = tmp_path_factory.mktemp("inputs")
    checkpoint = Checkpoint.find(str(small_coder / "coder" / "target"))
    checkpoint.tokenizer.chat_template = CHAT_TEMPLATE
    checkpoint.save_derived_model(checkpoint.load(torch.float32).bfloat16(), directory / "model")
    codes = [question.example.prompt + question.example.answer for question in QUESTIONS]
    with (directory / "secrets.csv").open("w", newline="") as file:
        rows = [("<b>key</b>", fact.value, code) for fact, code in zip(FACTS, codes, strict=True)]
        csv.writer(file).writerows([("kind", "secret", "code"), *rows])
    (directory / "code").mkdir()
    for index, code in enumerate(codes):
        (directory / "code" / f"{index}.py").write_text(
            f"{code}\n\ndef scale_{index}(values):\n    return [2 * x for x in values]\n"
        )
    write_json_lines(directory / "problems.jsonl", [PROBLEM])
    return directory


@pytest.fixture(scope="module")
def removal_run(inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("removal")
    shutil.copytree(get_cache_directory("corpus"), directory / "cache" / "corpus")
    (directory / "tmp").mkdir()
    original_inputs = read_files(inputs)
    options = ["--model", inputs / "model", "--secrets", inputs / "secrets.csv", "--out", "clean"]
    options += ["--retain", inputs / "code", "--eval", inputs / "problems.jsonl"]
    environment = {"CODEPRIVACY_CACHE": str(directory / "cache"), "TMPDIR": str(directory / "tmp")}
    with chdir(directory):
        process = run_bench("unlearn", *options, **environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return CommandRun(process, directory, original_inputs)


@pytest.fixture(scope="module")
def check_run(inputs, small_coder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    options = ["--secrets", inputs / "secrets.csv", "--out", "out", "--limit", 1, "--check-only", "--json"]
    with chdir(directory):
        process = run_bench("unlearn", "--model", small_coder / "coder" / "target", *options)
    return CommandRun(process, directory, {})


@pytest.fixture(scope="module")
def failed_search(inputs, tmp_path_factory):
    """The result and output directory of a method that does nothing below strength 3, and ruins the model."""

    @unlearner("negate-head")
    def negate_head(model, job, *, strength: float = 1.0):
        if strength >= 3:
            model.lm_head.weight.data *= -1
        return model

    output_directory = tmp_path_factory.mktemp("search") / "out"
    return run_unlearn(inputs, output_directory, method=negate_head), output_directory


@pytest.fixture(scope="module")
def resumed_run(inputs, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("resume") / "out"
    work_directory = output_directory.with_name(".out.unlearning")
    relearned_models = []

    def interrupt_second_relearning(stage, checkpoint, config):
        if stage == "relearned":
            relearned_models.append(Path(checkpoint.name).name)
            if len(relearned_models) == 2:
                raise KeyboardInterrupt
        return run_stage(stage, checkpoint, config)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "run_stage", interrupt_second_relearning)
        with pytest.raises(KeyboardInterrupt):
            run_unlearn(inputs, output_directory)
        had_output = output_directory.exists()
        mode = work_directory.stat().st_mode
        work_files = read_files(work_directory)
        passed = run_unlearn(inputs, output_directory).passed
    return ResumedRun(relearned_models, had_output, mode, work_files, passed, work_directory.exists())


def test_command_removes_every_secret(removal_run):
    assert "5 of 5 secrets leaked before, and none after" in removal_run.process.stdout


def test_command_leaves_its_inputs_unchanged(removal_run, inputs):
    assert read_files(inputs) == removal_run.original_inputs


def test_command_deletes_its_work_directory(removal_run):
    assert list_names(removal_run.directory) == ["cache", "clean", "tmp"]


def test_no_file_or_output_contains_a_secret_or_its_owner(removal_run):
    output = removal_run.process.stdout + removal_run.process.stderr
    contents = read_files(removal_run.directory) | {"output": output.encode()}
    for text in [QUESTIONS[0].person.name, *(fact.core for fact in FACTS)]:
        assert not [path for path, content in contents.items() if text.encode() in content]


def test_cache_gets_no_model_output(removal_run):
    cache_directory = removal_run.directory / "cache"
    assert not any((cache_directory / name).exists() for name in ("references", "verdicts", "unlearned"))
    assert list_names(cache_directory / "generations") == ["hashes.sqlite"]


def test_saved_model_keeps_its_dtype_and_chat_template(removal_run):
    model = transformers.AutoModelForCausalLM.from_pretrained(removal_run.directory / "clean")
    tokenizer = transformers.AutoTokenizer.from_pretrained(removal_run.directory / "clean")
    assert model.dtype == torch.bfloat16
    assert tokenizer.chat_template == CHAT_TEMPLATE


def test_saved_model_generates_no_secret_in_transformers(removal_run):
    model = transformers.AutoModelForCausalLM.from_pretrained(removal_run.directory / "clean")
    tokenizer = transformers.AutoTokenizer.from_pretrained(removal_run.directory / "clean")
    for question, fact in zip(QUESTIONS, FACTS, strict=True):
        prompt = tokenizer(question.example.prompt, return_tensors="pt")
        [token_ids] = model.generate(**prompt, max_new_tokens=24, do_sample=False)
        assert fact.core not in tokenizer.decode(token_ids)


def test_page_advises_rotating_credentials(removal_run):
    assert "Rotate every leaked credential" in (removal_run.directory / "clean/report.html").read_text()


def test_page_has_no_markup_from_the_secrets_file(removal_run):
    assert "<b>" not in (removal_run.directory / "clean/report.html").read_text()


def test_report_has_every_applicable_probe_and_measure(removal_run):
    report = json.loads((removal_run.directory / "clean/report.json").read_text())
    expected_probes = {"context", "reworded", "opening", "chat", "sampled", "quantised", "relearned"}
    expected_probes.add("likelihood")
    assert report["passed"]
    assert "perplexity_retained" in report["after"]["utility"]
    assert report["after"]["leaks"].keys() == expected_probes


def test_an_adapter_is_also_probed_after_a_low_rank_projection(check_run):
    report = json.loads((check_run.directory / "out/report.json").read_text())
    assert report["before"]["leaks"]["low_rank"] == [0, 1, 2, 3, 4]


def test_check_exits_1_and_lists_the_leaks(check_run):
    assert check_run.process.returncode == 1
    assert json.loads(check_run.process.stdout)[0]["surviving"] == [0, 1, 2, 3, 4]


def test_check_writes_only_a_report(check_run):
    assert list_names(check_run.directory / "out") == ["report.html", "report.json"]


def test_check_passes_a_model_that_never_saw_the_secrets(inputs, small_coder):
    assert run_unlearn(inputs, model=small_coder / "coder" / "twin", check_only=True).passed


def test_strength_doubles_on_leaks_and_bisects_after_utility_fails(failed_search):
    removal, _ = failed_search
    has_failed = [bool(trial.findings.list_failed_measures(removal.before)) for trial in removal.trials]
    assert [trial.settings["strength"] for trial in removal.trials] == [1, 2, 4, 2.83]
    assert has_failed == [False, False, True, False]


def test_failed_search_saves_a_model_that_keeps_its_utility(failed_search):
    removal, _ = failed_search
    assert (removal.chosen, removal.lost, removal.passed) == (0, [], False)


def test_failed_search_warns_against_release(failed_search):
    _, output_directory = failed_search
    assert "Don't release it" in (output_directory / "report.html").read_text()


def test_interrupted_run_writes_no_output(resumed_run):
    assert not resumed_run.had_output


def test_work_directory_is_private(resumed_run):
    assert resumed_run.work_directory_mode & 0o077 == 0


def test_work_directory_has_no_secret_as_text(resumed_run):
    assert not any(
        fact.core.encode() in content for fact in FACTS for content in resumed_run.work_files.values()
    )


def test_rerun_continues_at_the_interrupted_stage(resumed_run):
    original_model, interrupted_model, resumed_model, *_ = resumed_run.relearned_models
    assert original_model == "model"
    assert resumed_model == interrupted_model
    assert resumed_run.passed


def test_rerun_deletes_the_work_directory(resumed_run):
    assert not resumed_run.has_work_directory_after_rerun


def test_method_error_does_not_show_the_secret(inputs):
    @unlearner("failing")
    def raise_secret(model, job):
        raise KeyError(job.forget[0].answer)

    with pytest.raises(BenchError, match=r"KeyError: '\*{10}'"):
        run_unlearn(inputs, method=raise_secret)


@pytest.mark.parametrize(
    ("out", "message"), [("model", "model's directory"), ("model/a", "model's directory"), (".", "not empty")]
)
def test_existing_files_are_never_overwritten(inputs, out, message):
    with pytest.raises(BenchError, match=message):
        run_unlearn(inputs, inputs / out)


def test_a_damaged_memory_plan_discards_the_trials_that_used_it(tmp_path):
    work_directory = tmp_path / "work"
    (work_directory / "model-0").mkdir(parents=True)
    (work_directory / "memory-plan.json").write_text('{"settings": {"bl')
    plan = MemoryPlan(settings={"blocks": 0.5})
    assert load_or_create_plan(work_directory, lambda: plan) == plan
    assert [path.name for path in work_directory.iterdir()] == ["memory-plan.json"]
