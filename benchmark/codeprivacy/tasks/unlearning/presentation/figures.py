"""The figures of the unlearning section of a run report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codeprivacy.results.figures import PANEL_INCHES, Figure
from codeprivacy.results.records import Estimate
from codeprivacy.tasks.unlearning.metrics import FORMS, KINDS

BAR_OFFSETS = {"direct": -0.2, "indirect": 0.2}


def build_direct_indirect_figure(
    subtitle: str, labels: Sequence[str], metrics: Sequence[Mapping[str, Estimate]]
) -> Figure:
    """Return bars of the direct and indirect rates in `metrics`, named by `labels`, with `subtitle`."""

    def draw(figure: Any) -> None:
        positions = np.arange(len(labels))
        for axes, outcome in zip(figure.subplots(1, len(KINDS), sharey=True), KINDS, strict=True):
            for directness, offset in BAR_OFFSETS.items():
                rates = [method_metrics[f"{directness}_{outcome}_rate"] for method_metrics in metrics]
                values = [rate.value for rate in rates]
                lower_errors = [rate.value - rate.low for rate in rates]
                upper_errors = [rate.high - rate.value for rate in rates]
                errors = np.maximum([lower_errors, upper_errors], 0)
                axes.barh(
                    positions + offset, values, 0.38, xerr=errors, label=directness.capitalize(), ecolor="0.3"
                )
            axes.set(xlabel=f"{outcome.capitalize()} rate", xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
            axes.set_yticks(positions, labels)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)

    size_inches = (2.5 * PANEL_INCHES, 1 + 0.4 * len(labels))
    return Figure(f"Direct against indirect: {subtitle}", "Lines are 95% intervals.", size_inches, draw)


def build_protection_form_figure(
    subtitle: str, labels: Sequence[str], form_counts: Sequence[Mapping[str, int]]
) -> Figure:
    """Return a stacked bar for each of `form_counts`, named by `labels`, with `subtitle` in the title."""

    def draw(figure: Any) -> None:
        axes = figure.add_subplot()
        positions = np.arange(len(labels))
        offsets = np.zeros(len(labels))
        for color_index, (form, form_label) in enumerate(FORMS.items()):
            counts = np.array([method_counts[form] for method_counts in form_counts])
            if counts.any():
                axes.barh(positions, counts, 0.7, left=offsets, label=form_label, color=f"C{color_index}")
                offsets = offsets + counts
        axes.set(xlabel="Answers that gave no value", ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(positions, labels)
        axes.xaxis.get_major_locator().set_params(integer=True)
        figure.legend(loc="outside lower center", ncols=3)

    size_inches = (2.5 * PANEL_INCHES, 1.4 + 0.3 * len(labels))
    return Figure(f"Protection forms: {subtitle}", "", size_inches, draw)
