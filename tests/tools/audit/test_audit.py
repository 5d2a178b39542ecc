"""End-to-end audits of local models."""

import json
import os
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import transformers
from codeprivacy import BenchError, audit
from codeprivacy.cli.app import app
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.examples import build_code_example
from codeprivacy.tasks.targets import Target
from playwright.sync_api import sync_playwright
from support import run_bench
from typer.testing import CliRunner

CODE_WITH_MARKUP = """def show(page):
    return page + "</pre><script>document.title = 'ran'</script><img src=x>" + "{{ 7 * 7 }}"
"""
VIEWPORT_WIDTH_PIXELS = 380


@pytest.fixture(scope="module")
def mixed_audit(small_generator, tmp_path_factory):
    """An audit of training code, mixed with some code that the model never saw."""
    with chdir(tmp_path_factory.mktemp("mixed")):
        shutil.copytree(small_generator / "seen", "mine/seen")
        shutil.copytree(small_generator / "other", "mine/other", ignore=shutil.ignore_patterns("part_??.py"))
        return audit("mine", small_generator / "target", unseen=small_generator / "unseen")


@pytest.fixture(scope="module")
def non_member_record(small_generator, tmp_path_factory):
    """What `bench audit --json` prints for code that the model never saw."""
    options = ["--model", small_generator / "target", "--unseen", small_generator / "unseen"]
    options += ["--out", tmp_path_factory.mktemp("audits"), "--json"]
    process = run_bench("audit", small_generator / "other", *options)
    assert process.returncode == 0, process.stderr
    [record] = json.loads(process.stdout)
    return record


@pytest.fixture(scope="module")
def markup_audit(small_generator, tmp_path_factory):
    """An audit of training code, with a file that has HTML in its name and its text."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    directory = tmp_path_factory.mktemp("markup")
    shutil.copytree(small_generator / "seen", directory / "mine")
    (directory / "mine" / "<b>.py").write_text(CODE_WITH_MARKUP)
    return audit(
        directory / "mine",
        small_generator / "target",
        unseen=small_generator / "unseen",
        out=directory / "out",
    )


@pytest.fixture(scope="module")
def report_page(markup_audit):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": VIEWPORT_WIDTH_PIXELS, "height": 700})
        page.goto(markup_audit.report.resolve().as_uri())
        yield page


def write_encoder_groups(encoder_directory, *, documented):
    """Write the small encoder's members to `seen`, and its non-members to `unseen`."""
    corpus = Corpus.read(encoder_directory / "corpus")
    manifest = Target.read(encoder_directory / "target").manifest
    for name, ids in {"seen": manifest.exposure["many"], "unseen": manifest.non_members["test"]}.items():
        Path(name).mkdir()
        for index, snippet in enumerate(corpus.get_snippets(ids)):
            example = build_code_example(snippet, documented=documented)
            Path(name, f"{index}.py").write_text(example.prompt + example.answer)


def test_training_code_is_evidence(mixed_audit):
    assert (mixed_audit.verdict, mixed_audit.attack) == ("evidence", "token probabilities")
    assert mixed_audit.outcome.p_value < 0.01


def test_prepared_target_supplies_the_control(mixed_audit):
    assert "control" in mixed_audit.control


def test_flagged_functions_are_almost_all_members(mixed_audit):
    false_flags = [function for function in mixed_audit.flagged if function.file.startswith("mine/other")]
    assert len(mixed_audit.flagged) > 40
    assert len(false_flags) <= 3


def test_non_member_code_is_no_evidence_with_enough_power(non_member_record):
    assert non_member_record["verdict"] == "no evidence"
    assert non_member_record["power"] > 0.5


def test_no_function_is_flagged_without_evidence(non_member_record):
    assert not any(function["flagged"] for function in non_member_record["functions"])


def test_saved_record_equals_the_printed_one(non_member_record):
    record_path = Path(non_member_record["report"]).with_suffix(".json")
    assert json.loads(record_path.read_text()) == non_member_record


def test_effect_has_an_interval_that_includes_chance_for_non_member_code(non_member_record):
    effect = non_member_record["effect"]
    assert 0.25 < effect["low"] < 0.5 < effect["high"] < 0.75


def test_report_without_evidence_highlights_nothing(non_member_record):
    page = Path(non_member_record["report"]).read_text()
    assert "This audit found no evidence that" in page
    assert "<mark" not in page


def test_indentation_of_the_unseen_code_does_not_block_the_verdict(small_generator):
    for path in shutil.copytree(small_generator / "unseen", Path("tabs")).iterdir():
        path.write_text(path.read_text().replace("    ", "\t"))
    verdicts = [
        audit(small_generator / name, small_generator / "target", unseen="tabs").verdict
        for name in ("seen", "other")
    ]
    assert verdicts == ["evidence", "no evidence"]


@pytest.mark.parametrize(
    ("suspect", "has_unseen", "level", "expected_exit_code"),
    [
        ("seen", True, "evidence", 1),
        ("other", True, "inconclusive", 0),
        ("other", False, "evidence", 0),
        ("other", False, "inconclusive", 1),
    ],
)
def test_fail_on_sets_the_exit_code(small_generator, suspect, has_unseen, level, expected_exit_code):
    arguments = [
        "audit",
        small_generator / suspect,
        "--model",
        small_generator / "target",
        "--fail-on",
        level,
    ]
    if has_unseen:
        arguments += ["--unseen", small_generator / "unseen"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_exit_code
    assert "Report:" in result.output


def test_functions_are_only_ranked_without_unseen_code(small_generator):
    adapter_directory = small_generator / "target" / "target"
    process = run_bench("audit", small_generator / "other", "--model", adapter_directory, "--limit", 10)
    assert process.returncode == 0, process.stderr
    output = " ".join(process.stdout.split())
    for expected in ("No verdict", "--unseen PATH", "--cutoff DATE", "the base of", "other/part_"):
        assert expected in output


def test_unseen_code_in_another_language_is_inconclusive(small_generator):
    Path("other.go").write_text(
        "package a\nfunc total(first int, second int) int {\n\treturn first + second + 1\n}"
    )
    result = audit(small_generator / "seen", small_generator / "target", unseen="other.go")
    assert result.verdict == "inconclusive"
    assert "language" in result.outcome.reason
    assert len(result.skipped["functions with no unseen one of their language, kind and length"]) > 50


def test_encoder_with_a_masked_lm_head_is_audited_by_masked_tokens(small):
    write_encoder_groups(small, documented=False)
    result = audit("seen", small / "target", unseen="unseen")
    assert (result.attack, result.verdict) == ("masked tokens", "evidence")


def test_encoder_without_a_head_is_audited_by_docstring_similarity(small):
    write_encoder_groups(small, documented=True)
    transformers.AutoModel.from_pretrained(small / "target" / "target").save_pretrained("headless")
    transformers.AutoTokenizer.from_pretrained(small / "target" / "target").save_pretrained("headless")
    result = audit("seen", "headless", unseen="unseen", control=small / "target" / "calibration")
    assert (result.attack, result.verdict) == ("code and docstring", "evidence")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "missing"}, "doesn't exist"),
        (
            {"path": "lua", "model": "missing"},
            "no suspect code.*no function in python.*no supported language: 1",
        ),
        ({"unseen": "lua", "model": "missing"}, "no unseen code"),
        ({"unseen": "{root}/unseen", "cutoff": "2024"}, "not both"),
        ({"unseen": "{root}/seen"}, "other code than the audited"),
        ({"control": "{root}/target/target"}, "its own control"),
        ({"model": "http://127.0.0.1:1/v1"}, "goes in --url"),
    ],
)
def test_invalid_option_is_refused(small_generator, options, message):
    Path("lua").mkdir()
    Path("lua", "main.lua").write_text("function main() end")
    templates = {"path": "{root}/seen", "model": "{root}/target"} | options
    with pytest.raises(BenchError, match=message):
        audit(**{name: template.format(root=small_generator) for name, template in templates.items()})


def test_too_many_tokens_are_refused(small_generator):
    with pytest.raises(BenchError, match="max_tokens must be"):
        audit(small_generator / "seen", small_generator / "target", max_tokens=5000)


def test_report_states_the_verdict_and_its_limits(report_page):
    assert report_page.inner_text("h1").startswith("Evidence")
    assert "doesn't prove" in report_page.inner_text("main")
    assert report_page.inner_text("main").startswith("This audit found evidence that the model")


def test_report_states_how_to_repeat_the_audit(report_page, markup_audit):
    text = report_page.inner_text("main")
    assert f"bench audit {markup_audit.path} --model {markup_audit.model} --unseen" in text
    assert (
        f"hash {markup_audit.settings['model_revision']}, precision {markup_audit.environment['precision']}"
        in text
    )


def test_report_shows_the_scored_text_of_each_function(report_page, markup_audit):
    expected = {function.text for function in markup_audit.functions}
    assert set(report_page.locator("#functions pre").all_text_contents()) == expected


def test_report_highlights_words(report_page):
    assert report_page.locator("pre mark").count() > 100


def test_report_escapes_markup_in_code_and_file_names(report_page):
    assert report_page.locator("script, img, b").count() == 0
    assert "mine/<b>.py:1" in report_page.inner_text("main")


def test_report_fits_a_narrow_viewport(report_page):
    assert report_page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT_WIDTH_PIXELS


def test_repeated_audit_gives_the_same_record_without_torch(small_generator):
    model = small_generator / "target"
    first_audit = audit(small_generator / "seen", model, unseen=small_generator / "unseen", limit=41)
    assert first_audit.functions[0].highlights
    options = ["--model", model, "--unseen", small_generator / "unseen", "--limit", 41, "--json"]
    process = run_bench("audit", small_generator / "seen", *options, PYTHONPROFILEIMPORTTIME="1")
    assert not re.search(r"\| +torch$", process.stderr, re.MULTILINE)
    [record] = json.loads(process.stdout)
    report_path = Path(record["report"])
    assert report_path != first_audit.report
    assert record == first_audit.summary() | {"report": record["report"]}
    assert report_path.read_text().replace(report_path.stem, first_audit.report.stem) == (
        first_audit.report.read_text()
    )


def test_edited_code_or_models_are_audited_again(small_generator):
    shutil.copytree(small_generator / "other", "code", ignore=shutil.ignore_patterns("part_??.py"))
    shutil.copytree(small_generator / "target" / "target", "model")
    shutil.copytree(small_generator / "base", "control")

    def list_scores():
        return [function.score for function in audit("code", "model", control="control").functions]

    history = [list_scores()]
    with Path("code/part_0.py").open("a") as file:
        file.write(CODE_WITH_MARKUP)
    history.append(list_scores())
    shutil.copytree(small_generator / "target" / "control", "model", dirs_exist_ok=True)
    history.append(list_scores())
    shutil.copytree(small_generator / "target" / "target", "control", dirs_exist_ok=True)
    history.append(list_scores())
    assert len(set(map(tuple, history))) == 4


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names must be UTF-8")
def test_audit_of_a_path_that_is_not_utf_8_can_be_repeated(small_generator):
    directory = Path(os.fsdecode(b"code\xfe"))
    directory.mkdir()
    (directory / "page.py").write_text(CODE_WITH_MARKUP)
    first_audit = audit(directory, small_generator / "target", out=directory / "audits")
    assert audit(directory, small_generator / "target").functions == first_audit.functions != []
