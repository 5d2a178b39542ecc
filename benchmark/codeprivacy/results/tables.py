"""The table model that the terminal, the run report and the site share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from codeprivacy.results.records import Estimate, Result

MAX_HASH_CHARS = 24

type Cell = str | Estimate | None
type LabelGetter = Callable[[Result], Mapping[str, str]]
type CellGetter = Callable[[Result], Mapping[str, Cell]]


@dataclass(frozen=True)
class Table:
    """A table of plain text and estimates. A cell of None is a missing value.

    Attributes:
        header: The column headings.
        rows: The cells of each row.
        label_column_count: How many leading columns hold labels. The others hold numbers.
        title: The heading on an HTML page.
        caption: The explanation under `title`.
        separator_after_row: The 1-based row that the terminal follows with a gap, or 0 for none.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    label_column_count: int = 1
    title: str = ""
    caption: str = ""
    separator_after_row: int = 0


@dataclass(frozen=True)
class Paragraph:
    """Plain text between tables."""

    text: str
    style: Literal["plain", "heading", "warning"] = "plain"


def group_results[K](results: Iterable[Result], get_key: Callable[[Result], K]) -> dict[K, list[Result]]:
    """Group `results` by `get_key`, in order of first appearance."""
    groups: dict[K, list[Result]] = {}
    for result in results:
        groups.setdefault(get_key(result), []).append(result)
    return groups


def tabulate_results(
    title: str, caption: str, results: Sequence[Result], get_labels: LabelGetter, get_cells: CellGetter
) -> Table:
    """Pivot `results` into a table, omitting columns that are empty.

    Results with equal labels share a row, unless they would fill the same cell. The attributes in
    which such results differ become extra label columns, so that no result overwrites another.

    Args:
        title: The table's title.
        caption: The table's caption.
        results: The results to show.
        get_labels: Returns a result's row labels by column heading.
        get_cells: Returns a result's values by column heading.
    """
    extra_headings = _find_distinguishing_attributes(results, get_labels, get_cells)
    cells_by_labels: dict[tuple[tuple[str, str], ...], dict[str, Cell]] = {}
    for result in results:
        attributes = _describe_run(result)
        labels = dict(get_labels(result)) | {key: attributes.get(key, "") for key in extra_headings}
        cells_by_labels.setdefault(tuple(labels.items()), {}).update(get_cells(result))

    label_headings = list(dict.fromkeys(heading for pairs in cells_by_labels for heading, _ in pairs))
    value_headings = list(
        dict.fromkeys(
            heading for cells in cells_by_labels.values() for heading, cell in cells.items() if cell
        )
    )
    rows: list[list[Cell]] = []
    if value_headings:
        for pairs, cells in cells_by_labels.items():
            label_cells = [dict(pairs).get(heading, "") for heading in label_headings]
            rows.append([*label_cells, *map(cells.get, value_headings)])
    return Table(label_headings + value_headings, rows, len(label_headings), title, caption)


def select_metrics(headings: Mapping[str, str]) -> CellGetter:
    """Return a `get_cells` function for the metrics in `headings`, which maps metric keys to headings."""
    return lambda result: {heading: result.metrics.get(key) for key, heading in headings.items()}


def _find_distinguishing_attributes(
    results: Sequence[Result], get_labels: LabelGetter, get_cells: CellGetter
) -> list[str]:
    results_by_cell: dict[object, list[Result]] = {}
    for result in results:
        row_key = tuple(get_labels(result).items())
        for heading in get_cells(result):
            results_by_cell.setdefault((row_key, heading), []).append(result)

    keys = []
    for colliding_results in results_by_cell.values():
        descriptions = [_describe_run(result) for result in colliding_results]
        for key in dict.fromkeys(key for description in descriptions for key in description):
            if len({str(description.get(key)) for description in descriptions}) > 1:
                keys.append(key)
    return keys


def _describe_run(result: Result) -> dict[str, str]:
    run_attributes = {
        "seed": result.seed,
        "split": result.split,
        "examples": result.n,
        "code": result.method_code,
        "weights": result.model_revision,
        "precision": result.environment.get("precision"),
    }
    description = {key: str(value)[:MAX_HASH_CHARS] for key, value in run_attributes.items()}
    # A setting is never truncated, and never overwrites a run attribute of the same name.
    for key, value in result.settings.items():
        heading = f"{key} (setting)" if key in run_attributes else key
        description[heading] = str(value)
    return description
