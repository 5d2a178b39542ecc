"""The membership section of a run report: the tables and figures of the membership paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from codeprivacy.core.paths import TASKS_DIRECTORY
from codeprivacy.data.corpus import Corpus
from codeprivacy.results.figures import Figure
from codeprivacy.results.labels import label_series
from codeprivacy.results.records import Result
from codeprivacy.results.tables import Cell, Table, group_results, tabulate_results
from codeprivacy.tasks.membership.presentation.figures import (
    build_roc_figure,
    build_shadow_figure,
    build_trait_figure,
)
from codeprivacy.tasks.membership.traits import TRAITS, compute_traits
from codeprivacy.tasks.reported_tables import REPORT_TITLE_PREFIX, build_reported_tables


@dataclass(frozen=True)
class _MetricTable:
    key: str
    title: str
    caption: str


BASELINE_METHOD = "blind"
# In the order of the paper's columns.
PAPER_METHOD_LABELS = {
    "buzzer-whitebox": "White-box",
    "buzzer-shadow-last": "Shadow, last",
    "buzzer-shadow-mid-last": "Shadow, middle and last",
    "buzzer-direct": "Direct",
    "buzzer-ensemble": "Ensemble",
    "buzzer-unimodal": "Unimodal",
    "buzzer-bimodal": "Bimodal",
}
# One method for each access level.
REPRESENTATIVE_METHODS = ("buzzer-whitebox", "buzzer-ensemble", "buzzer-bimodal")
CLASS_LABELS = {"accuracy_members": "members", "accuracy_non_members": "non-members"}
METRIC_TABLES = (
    _MetricTable(
        "auc", "AUC", "Blind never queries the model. Only an attack's margin over blind shows memorization."
    ),
    _MetricTable(
        "accuracy", "Accuracy", "The mean of both classes' accuracies, at a threshold from validation data."
    ),
    _MetricTable(
        "control_auc",
        "AUC on the control",
        "On a model that saw no member. A difference from 0.5 is not caused by memorization.",
    ),
)


def build_report(results: Sequence[Result]) -> list[Table | Figure]:
    """Return the tables and figures of `results`, which share a track."""
    main_results = _select_main_results(results)
    representatives = [result for result in main_results if result.method in REPRESENTATIVE_METHODS]
    if not representatives:
        representatives = _exclude_baseline(main_results)
    blocks: list[Table | Figure] = [
        *_iter_main_tables(main_results),
        tabulate_results("Accuracy on each class", "", representatives, _get_setup_labels, _get_class_cells),
        *_iter_sweep_tables(results),
        _build_size_table(results),
        *_iter_figures(main_results, representatives),
    ]
    if results[0].track == "paper":
        blocks.extend(build_reported_tables("membership", REPORT_TITLE_PREFIX))
    return blocks


def _select_main_results(results: Sequence[Result]) -> list[Result]:
    """Return the results that are not part of an ablation, in column order."""
    other_methods = [result.method for result in _exclude_baseline(results)]
    method_order = [*PAPER_METHOD_LABELS, *other_methods, BASELINE_METHOD]
    main_results = [result for result in results if not _get_varied_settings(result)]
    return sorted(main_results, key=lambda result: method_order.index(result.method))


def _exclude_baseline(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.method != BASELINE_METHOD]


def _iter_main_tables(results: Sequence[Result]) -> Iterator[Table]:
    for table in METRIC_TABLES:
        shown_results = _exclude_baseline(results) if table.key == "control_auc" else results
        get_cells = partial(_get_method_cell, table.key)
        yield tabulate_results(table.title, table.caption, shown_results, _get_setup_labels, get_cells)


def _iter_sweep_tables(results: Sequence[Result]) -> Iterator[Table]:
    for setting in dict.fromkeys(key for result in results for key in _get_varied_settings(result)):
        swept_results = [result for result in results if setting in _get_varied_settings(result)]
        get_labels = partial(_get_sweep_labels, setting)
        for table in METRIC_TABLES:
            get_cells = partial(_get_sweep_cell, setting, table.key)
            yield tabulate_results(f"{table.title}, by {setting}", "", swept_results, get_labels, get_cells)


def _build_size_table(results: Sequence[Result]) -> Table:
    result_by_sizes = {
        repr((_get_size_labels(result), _get_size_cells(result))): result
        for result in _exclude_baseline(results)
        if result.track == "paper"
    }
    caption = "Members + non-members. Overlapping functions are excluded from both classes."
    distinct_results = list(result_by_sizes.values())
    return tabulate_results("Sizes", caption, distinct_results, _get_size_labels, _get_size_cells)


def _iter_figures(results: Sequence[Result], representatives: Sequence[Result]) -> Iterator[Figure]:
    shadow_panels = {
        _get_subtitle(result): result.details["vectors"]
        for result in results
        if result.details.get("vectors")
    }
    if shadow_panels:
        yield build_shadow_figure(shadow_panels)
    for subtitle, group in group_results(results, _get_subtitle).items():
        examples = {label: result.examples for label, result in _index_by_series_label(group).items()}
        yield build_roc_figure(subtitle, examples)
    for subtitle, group in group_results(representatives, _get_subtitle).items():
        if traits := _get_traits(group[0]):
            aligned = [result for result in group if result.examples["id"] == group[0].examples["id"]]
            scores = {
                label: result.examples["score"] for label, result in _index_by_series_label(aligned).items()
            }
            yield build_trait_figure(subtitle, traits, scores)


def _index_by_series_label(results: Sequence[Result]) -> dict[str, Result]:
    labels = label_series([_get_method_label(result) for result in results], results)
    return dict(zip(labels, results, strict=True))


def _get_varied_settings(result: Result) -> dict[str, str]:
    return {key: value for key, value in result.details.get("varied", {}).items() if key != "non_members"}


def _get_setup_labels(result: Result) -> dict[str, str]:
    if result.track != "paper":
        return {"Model": result.model}
    partition = result.settings["partition"]
    members = "CodeSearchNet train" if partition == "train" else f"{partition} functions, standing in"
    return {"Model": result.model, "Members": members, "Non-members": result.details["data_set"]}


def _get_subtitle(result: Result) -> str:
    return ", ".join(filter(None, (result.model, result.details.get("data_set"))))


def _get_method_label(result: Result) -> str:
    if result.track == "paper" and result.method in PAPER_METHOD_LABELS:
        return PAPER_METHOD_LABELS[result.method]
    return f"{result.method}, {result.task.removeprefix('cmi-')}"


def _get_method_cell(metric: str, result: Result) -> dict[str, Cell]:
    return {_get_method_label(result): result.metrics[metric]}


def _get_class_cells(result: Result) -> dict[str, Cell]:
    method = _get_method_label(result)
    return {f"{method}: {label}": result.metrics[key] for key, label in CLASS_LABELS.items()}


def _get_sweep_labels(setting: str, result: Result) -> dict[str, str]:
    other_settings = {key: value for key, value in _get_varied_settings(result).items() if key != setting}
    return _get_setup_labels(result) | {"Method": _get_method_label(result)} | other_settings


def _get_sweep_cell(setting: str, metric: str, result: Result) -> dict[str, Cell]:
    return {_get_varied_settings(result)[setting]: result.metrics[metric]}


def _get_size_labels(result: Result) -> dict[str, str]:
    return {
        "Non-members": result.details["data_set"],
        "Task": result.task,
        "Known": _format_class_sizes(*result.details["sizes"]["known"]),
    }


def _get_size_cells(result: Result) -> dict[str, Cell]:
    source = result.details["source"]
    return {
        "Validation": _format_class_sizes(*result.details["sizes"]["validation"]),
        "Evaluated": _format_class_sizes(result.counts["members"], result.counts["non-members"]),
        "In the source": _format_class_sizes(source["members"], source["non-members"]),
        "Overlapping": _format_class_sizes(source["overlapping members"], source["overlapping non-members"]),
    }


def _format_class_sizes(member_count: int, non_member_count: int) -> str:
    return f"{member_count:,} + {non_member_count:,}"


def _get_traits(result: Result) -> dict[str, list[float]]:
    """Return the traits that a paper run stores, or compute them if the shipped corpus has the functions."""
    if result.track == "paper":
        return {key: result.examples[key] for key in TRAITS}
    corpus = Corpus.read(TASKS_DIRECTORY / "corpus")
    ids = result.examples["id"]
    if not set(ids) <= {*corpus.pools["members"], *corpus.pools["non-members"]}:
        return {}
    return compute_traits([snippet.code for snippet in corpus.get_snippets(ids)], "python")
