"""The parts of a terminal summary that every task type shares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mean, stdev

from codeprivacy.results.labels import label_methods
from codeprivacy.results.records import Result
from codeprivacy.results.tables import Paragraph, Table


def format_metric_value(result: Result, key: str) -> str:
    """Format the metric `key` of `result` without its interval."""
    estimate = result.metrics.get(key)
    if estimate is None:
        return "-"
    return f"{estimate.value:.3f}" if estimate.value < 1000 else f"{estimate.value:.2g}"


def format_rank(rank: int | None) -> str:
    """Format `rank`, which is None for a flagged result."""
    return str(rank or "-")


def relabel_results(results: Sequence[Result]) -> list[Result]:
    """Return copies of `results` for display, whose `method` distinguishes a method's configurations."""
    labels = label_methods(results)
    return [replace(result, method=label) for result, label in zip(results, labels, strict=True)]


def group_by_configuration(results: Sequence[Result]) -> list[list[Result]]:
    """Group relabeled copies of `results` by method configuration, keeping one result for each seed."""
    results_by_label: dict[str, dict[int, Result]] = {}
    for result in relabel_results(results):
        results_by_label.setdefault(result.method, {}).setdefault(result.seed, result)
    return [list(results_by_seed.values()) for results_by_seed in results_by_label.values()]


def build_flag_warnings(results: Sequence[Result], descriptions: Mapping[str, str]) -> list[Paragraph]:
    """Return a warning for each flag in `descriptions` that any of `results` has."""
    results = relabel_results(results)
    warnings = []
    for flag, description in descriptions.items():
        flagged_methods = [result.method for result in results if flag in result.flags]
        if not flagged_methods:
            continue
        subject = flag
        if len(flagged_methods) < len(results):
            subject += f" ({', '.join(dict.fromkeys(flagged_methods))})"
        warnings.append(Paragraph(f"{subject}: {description}.", "warning"))
    return warnings


def build_seed_summary(configurations: Sequence[Sequence[Result]], key: str) -> list[Table | Paragraph]:
    """Summarize the metric `key` across seeds, for those of `configurations` that ran with several."""
    rows = []
    for seed_results in configurations:
        if len(seed_results) > 1:
            values = [result.metrics[key].value for result in seed_results]
            statistics = [f"{statistic(values):.3f}" for statistic in (mean, stdev, min, max)]
            rows.append([seed_results[0].method, str(len(values)), *statistics])
    if not rows:
        return []
    return [
        Paragraph(f"The tables above show seed {configurations[0][0].seed}. {key} across seeds:"),
        Table(["Method", "Seeds", "Mean", "Deviation", "Lowest", "Highest"], rows),
    ]
