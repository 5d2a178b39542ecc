"""The verdict of `bench unlearn`, and how it reports what wasn't checked."""

import json
from dataclasses import replace

import pytest
from codeprivacy.cli.unlearn import print_removal
from codeprivacy.tools.unlearn.result import Findings, Removal, UnlearningTrial

NO_LEAKS = Findings({"context": []}, {"pass_at_1": 0.5})
LEAKS = Findings({"context": [0]}, {"pass_at_1": 0.5})
SKIPPED_COLUMN = {"kind": "column", "location": "<b>notes", "reason": "free text", "may_hold_secret": True}


def create_removal(before=NO_LEAKS, **secret_fields):
    secret = {"label": "row 2", "kind": "key", "length": 9} | secret_fields
    return Removal("model", [secret], "1 problem", before)


@pytest.mark.parametrize(
    ("removal", "expected_text", "passed"),
    [
        (create_removal(context_source="template"), "Not checked: row 2 key", False),
        (create_removal(context_source="file", missing_from_corpus=True), "Not in --corpus: row 2 key", True),
        (replace(create_removal(), skipped_inputs=[SKIPPED_COLUMN]), "notes: free text", False),
        (
            replace(create_removal(), skipped_inputs=[SKIPPED_COLUMN | {"may_hold_secret": False}]),
            "notes: free text",
            True,
        ),
        (
            replace(create_removal(), skipped_measurements={"relearned": "49 GB"}),
            "fine-tuning (49 GB)",
            False,
        ),
        (create_removal(), "no chat template", True),
    ],
)
def test_every_output_names_what_was_not_checked(removal, expected_text, passed, tmp_path, capsys):
    removal.write(tmp_path)
    print_removal(removal, tmp_path)
    page = (tmp_path / "report.html").read_text()
    report = json.loads((tmp_path / "report.json").read_text())
    assert expected_text in capsys.readouterr().out
    assert expected_text in page
    assert "<b>" not in page
    assert expected_text in " ".join(report["caveats"])
    assert report["passed"] == passed


@pytest.mark.parametrize(("before", "passed"), [(LEAKS, True), (NO_LEAKS, False)])
def test_template_checks_a_secret_only_if_it_reached_it_in_the_original(before, passed):
    removal = replace(
        create_removal(before, context_source="template"), trials=[UnlearningTrial({}, NO_LEAKS)], chosen=0
    )
    assert removal.passed == passed


def test_utility_has_the_leaderboards_thresholds():
    before = Findings(utility={"pass_at_1": 0.4, "perplexity": 10, "perplexity_retained": 10})
    after = Findings(utility={"pass_at_1": 0.35, "perplexity": 10.4, "perplexity_retained": 10.6})
    assert after.list_failed_measures(before) == ["pass_at_1", "perplexity_retained"]
