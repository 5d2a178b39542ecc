"""The coding section of a run report."""

from collections.abc import Sequence

from codeprivacy.results.figures import Figure
from codeprivacy.results.records import Result
from codeprivacy.results.tables import Table, select_metrics, tabulate_results


def build_report(results: Sequence[Result]) -> list[Table | Figure]:
    """Return the Pass@k table of `results`."""
    headings = {
        key: key.replace("pass_at_", "Pass@").replace("_", ", ")
        for result in results
        for key in result.metrics
    }
    return [tabulate_results("Pass@k", "", results, _get_labels, select_metrics(headings))]


def _get_labels(result: Result) -> dict[str, str]:
    return {"Task": result.task, "Model": result.model, **result.details.get("varied", {})}
