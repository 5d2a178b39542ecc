"""Files that a released version wrote must open in every later one.

tests/fixtures/formats/N holds a small file of each format, as version N of that format was released.
"""

import json
import shutil
from pathlib import Path

import pytest
from codeprivacy import Audit, Encoder, Removal, read_record, report, verify
from codeprivacy.tasks.targets import Target
from codeprivacy.tools.audit.result import AuditVerdict, ScoredFunction
from codeprivacy.tools.unlearn.result import Findings, UnlearningTrial
from support import ROOT

FORMAT_1 = ROOT / "tests" / "fixtures" / "formats" / "1"


def read_json(name):
    return json.loads((FORMAT_1 / name).read_bytes())


def select_stored_keys(actual, stored):
    """Return `actual` without the keys, at any depth, that were added after `stored` was written."""
    if isinstance(stored, dict):
        return {key: select_stored_keys(actual[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [select_stored_keys(*pair) for pair in zip(actual, stored, strict=True)]
    return actual


def test_a_run_record_opens_with_every_field():
    [result] = read_record(FORMAT_1 / "humaneval-run.json")
    assert [result.to_row()] == read_json("humaneval-run.json")["results"]


def test_a_run_record_is_reported():
    assert "samples.jsonl" in report(FORMAT_1 / "humaneval-run.json").read_text()


def test_an_attested_submission_is_still_reproduced():
    for name in ("submissions", "attestations"):
        shutil.copytree(FORMAT_1 / name, name)
    assert [(check.entry, check.status) for check in verify()] == [("stored-rmia", "reproduced")]


def test_a_prepared_target_keeps_its_revision_and_split():
    target = Target.read(FORMAT_1 / "target")
    target.verify()
    assert (target.revision, target.manifest.id) == ("ef908416b31ad1f5", "b961f77830e8235e")


@pytest.mark.parametrize("role", ["target", "calibration"])
def test_a_prepared_targets_weights_load(role):
    assert Encoder.open(FORMAT_1 / "target" / role).embed(["def f(): pass"]).cls.shape == (1, 96)


def test_an_audit_record_keeps_its_keys_and_values():
    stored = read_json("audit.json")
    verdict_keys = ("verdict", "reason", "next_step", "p_value", "power", "aucs")
    fields = {key: value for key, value in stored.items() if key not in ("format", *verdict_keys)}
    fields["outcome"] = AuditVerdict(**{key: stored[key] for key in verdict_keys})
    fields["report"] = Path(stored["report"])
    fields["functions"] = [ScoredFunction(**row, text="", highlights=[]) for row in stored["functions"]]
    actual = Audit(**fields).summary()
    assert select_stored_keys(actual, stored) == stored


def test_an_unlearn_report_keeps_its_keys_and_values():
    stored = read_json("unlearn-report.json")
    fields = {key: stored[key] for key in ("model", "secrets", "problems", "method", "chosen", "seconds")}
    trials = [UnlearningTrial(trial["settings"], Findings(**trial["findings"])) for trial in stored["trials"]]
    actual = Removal(**fields, before=Findings(**stored["before"]), trials=trials).summary()
    assert select_stored_keys(actual, stored) == stored
