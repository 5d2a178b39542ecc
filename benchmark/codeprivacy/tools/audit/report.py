"""Writes an audit's HTML report and its JSON record."""

import json
from collections.abc import Iterator

from codeprivacy.core.files import write_text
from codeprivacy.core.templates import create_template_environment
from codeprivacy.tools.audit.result import (
    FALSE_DISCOVERY_RATE,
    MAX_DISPLAYED_POWER,
    POWER_REFERENCE_AUC,
    Audit,
    ScoredFunction,
)

MAX_DISPLAYED_FUNCTIONS = 100
MAX_DISPLAYED_SKIPS = 200  # for each reason
SHADE_COUNT = 3


def write_report(audit: Audit) -> None:
    """Write the page of `audit` to `audit.report`, and its record beside it."""
    write_text(audit.report.with_suffix(".json"), json.dumps(audit.summary(), indent=1) + "\n")
    flagged_first = sorted(audit.functions, key=lambda function: not function.flagged)
    template = create_template_environment().get_template("audit.html")
    page = template.render(
        audit=audit,
        displayed_functions=flagged_first[:MAX_DISPLAYED_FUNCTIONS],
        displayed_matches=audit.verbatim[:MAX_DISPLAYED_FUNCTIONS],
        iter_shaded_segments=_iter_shaded_segments,
        max_displayed_skips=MAX_DISPLAYED_SKIPS,
        max_displayed_power=MAX_DISPLAYED_POWER,
        power_reference_auc=POWER_REFERENCE_AUC,
        false_discovery_rate=FALSE_DISCOVERY_RATE,
    )
    write_text(audit.report, page)


def _iter_shaded_segments(function: ScoredFunction) -> Iterator[tuple[str, int]]:
    """Yield each segment of the text of `function` with its shade, which is 0 for no highlight."""
    offset = 0
    for highlight in function.highlights:
        yield function.text[offset : highlight.start], 0
        yield function.text[highlight.start : highlight.end], round(highlight.weight * SHADE_COUNT)
        offset = highlight.end
    yield function.text[offset:], 0
