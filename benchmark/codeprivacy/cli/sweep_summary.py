"""The terminal summary of a sweep."""

from collections.abc import Sequence

from codeprivacy.results.labels import label_methods
from codeprivacy.results.records import Result
from codeprivacy.results.summaries import build_flag_warnings, format_metric_value
from codeprivacy.results.tables import Cell, Paragraph, Table, group_results
from codeprivacy.runner.registry import get_task_type


def build_sweep_summary(results: Sequence[Result]) -> list[Table | Paragraph]:
    """Return a table for each task, model and ranking metric in `results`, with a row for each result."""
    blocks: list[Table | Paragraph] = []
    for (task_name, model, metric), group in group_results(results, _get_table_key).items():
        first = group[0]
        blocks.append(Paragraph(f"{task_name}, {first.track} track, {model}", "heading"))
        blocks.append(_build_table(group, metric))
        blocks.extend(build_flag_warnings(group, get_task_type(first).get_flag_descriptions(first)))
    if results:
        blocks.append(
            Paragraph("`bench report RECORD` writes the papers' tables, the sizes and the figures.")
        )
    return blocks


def _get_table_key(result: Result) -> tuple[str, str, str]:
    return result.task, result.model, get_task_type(result).get_ranking_metric(result).key


def _build_table(results: Sequence[Result], metric: str) -> Table:
    first = results[0]
    label_headings = [*first.details["varied"], "method"]
    if len({result.seed for result in results}) > 1:
        label_headings.append("seed")
    sweep_metrics = get_task_type(first).get_board_view().sweep_metrics
    extra_metrics = [key for key in sweep_metrics if key in first.metrics and key != metric]

    rows = []
    results_by_grid_point = group_results(results, lambda result: tuple(result.details["varied"].items()))
    for point_results in results_by_grid_point.values():
        for result, method_label in zip(point_results, label_methods(point_results), strict=True):
            labels = result.details["varied"] | {"method": method_label, "seed": str(result.seed)}
            row: list[Cell] = [labels[heading] for heading in label_headings]
            row += [f"{result.n:,}", result.metrics.get(metric)]
            row += [format_metric_value(result, key) for key in extra_metrics]
            rows.append(row)
    return Table([*label_headings, "n", metric, *extra_metrics], rows, len(label_headings))
