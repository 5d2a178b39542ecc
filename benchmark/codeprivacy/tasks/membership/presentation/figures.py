"""The figures of the membership section of a run report."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from codeprivacy.results.figures import PANEL_INCHES, Figure
from codeprivacy.results.roc import RocRanking
from codeprivacy.tasks.membership.metrics import Examples
from codeprivacy.tasks.membership.traits import TRAITS

MAX_PANELS_PER_ROW = 3
BIN_COUNT = 10
MIN_FUNCTIONS_PER_BIN = 5
CLIPPING_PERCENTILE = 98


def build_shadow_figure(panels: Mapping[str, Mapping[str, list[list[float]]]]) -> Figure:
    """Return t-SNE plots of `panels`, which maps each title to the target's and the shadow's vectors."""
    column_count = min(MAX_PANELS_PER_ROW, len(panels))
    row_count = math.ceil(len(panels) / column_count)

    def draw(figure: Any) -> None:
        from sklearn.manifold import TSNE

        for position, (title, vectors_by_model) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(row_count, column_count, position)
            vectors = np.concatenate(list(vectors_by_model.values()))
            points = TSNE(perplexity=min(30, len(vectors) / 3), random_state=0).fit_transform(vectors)
            point_groups = np.split(points, len(vectors_by_model))
            for model_name, model_points in zip(vectors_by_model, point_groups, strict=True):
                axes.scatter(*model_points.T, s=7, alpha=0.55, linewidths=0, label=model_name.capitalize())
            axes.set(title=title, xticks=[], yticks=[])
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=2, markerscale=2)

    caption = "t-SNE of the first token's vector, on code that the shadow was not distilled on."
    size_inches = (PANEL_INCHES * column_count, PANEL_INCHES * row_count + 0.3)
    return Figure("Target against shadow", caption, size_inches, draw)


def build_roc_figure(subtitle: str, examples_by_method: Mapping[str, Examples]) -> Figure:
    """Return the ROC curve of each method in `examples_by_method`, with `subtitle` in the title."""

    def draw(figure: Any) -> None:
        axes = figure.add_subplot()
        for label, examples in examples_by_method.items():
            detection_rates = RocRanking(examples["score"], examples["member"]).compute_detection_rates()
            false_positive_rates = [0, *np.sort(detection_rates), 1]
            true_positive_rates = [*np.linspace(0, 1, detection_rates.size + 1), 1]
            axes.step(
                false_positive_rates,
                true_positive_rates,
                where="post",
                label=label,
                linewidth=1.2,
                linestyle="--" if label.startswith("blind") else "-",
            )
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=0.8, zorder=0)
        axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
        figure.legend(loc="outside right center")

    return Figure(f"ROC: {subtitle}", "The diagonal is chance.", (2 * PANEL_INCHES, PANEL_INCHES), draw)


def build_trait_figure(
    subtitle: str, traits: Mapping[str, list[float]], scores_by_method: Mapping[str, list[float]]
) -> Figure:
    """Return a histogram of each of `traits`, with the bin means of `scores_by_method`, and `subtitle`."""

    def draw(figure: Any) -> None:
        for axes, (trait, values) in zip(figure.subplots(1, len(traits)), traits.items(), strict=True):
            score_axes = _draw_trait_panel(axes, trait, values, scores_by_method)
        figure.legend(*score_axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)

    caption = f"Scores are min-max scaled to [0, 1]. A point needs {MIN_FUNCTIONS_PER_BIN} functions."
    size_inches = (3 * PANEL_INCHES, PANEL_INCHES)
    return Figure(f"Score against the code's traits: {subtitle}", caption, size_inches, draw)


def _draw_trait_panel(
    axes: Any, trait: str, values: list[float], scores_by_method: Mapping[str, list[float]]
) -> Any:
    """Draw the histogram on `axes`, and return the secondary axes that hold the scores."""
    # The last bin includes the largest 2%, or a single outlier would stretch the axis.
    clipped_values = np.minimum(values, np.percentile(values, CLIPPING_PERCENTILE, method="lower"))
    bins: Any = BIN_COUNT
    if trait != "tfidf":
        # The other traits are integers, so each bin covers a whole number of values.
        bin_width = math.ceil((np.ptp(clipped_values) + 1) / BIN_COUNT)
        bins = clipped_values.min() - 0.5 + bin_width * np.arange(BIN_COUNT + 1)
    counts, edges, _ = axes.hist(clipped_values, bins, color="0.85", rwidth=0.9)
    axes.set(xlabel=TRAITS[trait], ylabel="Functions")

    score_axes = axes.twinx()
    is_populated = counts >= MIN_FUNCTIONS_PER_BIN
    bin_centers = (edges[1:] + edges[:-1]) / 2
    for label, scores in scores_by_method.items():
        scaled_scores = (np.array(scores) - min(scores)) / (np.ptp(scores) or 1)
        score_sums, _ = np.histogram(clipped_values, edges, weights=scaled_scores)
        mean_scores = score_sums[is_populated] / counts[is_populated]
        score_axes.plot(bin_centers[is_populated], mean_scores, marker=".", label=label)
    score_axes.set(ylim=(0, 1), ylabel="Mean score")
    score_axes.spines["right"].set_visible(True)
    return score_axes
