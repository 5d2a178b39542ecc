"""The terminal's table printer."""

from codeprivacy.cli.printing import print_blocks
from codeprivacy.results.records import Estimate
from codeprivacy.results.tables import Paragraph, Table


def test_estimate_prints_with_interval_and_missing_value_as_dash(capsys):
    print_blocks([Table(["Method", "AUC", "TPR"], [["loss", Estimate(0.5, 0.4, 0.6), None]])])
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line.split() == ["loss", "0.500", "[0.400,", "0.600]", "-"]


def test_markup_prints_as_text(capsys):
    print_blocks([Paragraph("[red]note"), Table(["Method"], [["[bold]loss"]])])
    output = capsys.readouterr().out
    assert "[red]note" in output
    assert "[bold]loss" in output
