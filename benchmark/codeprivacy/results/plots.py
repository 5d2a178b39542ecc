"""The geometry of the site's plots. Templates draw them as inline SVG, which inherits the page's colors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

type Point = tuple[float, float]

# The edges of the plot area, in SVG user units.
LEFT_EDGE = 58
RIGHT_EDGE = 424
TOP_EDGE = 12
BOTTOM_EDGE = 264


@dataclass(frozen=True)
class Axis:
    """An axis from `low` to `high`, with a grid line at each of `ticks`."""

    label: str
    low: float
    high: float
    ticks: Sequence[float]
    is_logarithmic: bool = False

    @classmethod
    def from_log_range(cls, label: str, low: float, high: float) -> Self:
        """Return a logarithmic axis called `label`, of the whole decades that cover `low` to `high`."""
        first_exponent = math.floor(math.log10(low) + 1e-9)
        last_exponent = max(first_exponent + 1, math.ceil(math.log10(high) - 1e-9))
        ticks = [10.0**exponent for exponent in range(first_exponent, last_exponent + 1)]
        return cls(label, ticks[0], ticks[-1], ticks, is_logarithmic=True)

    @classmethod
    def from_rates(cls, label: str, rates: Sequence[float]) -> Self:
        """Return an axis called `label` that covers `rates` in steps of 0.1, or 0.2 for a wide range."""
        step_count = 10 if max(rates) - min(rates) <= 0.6 else 5
        first_step = min(step_count - 1, math.floor(min(rates) * step_count))
        last_step = max(first_step + 1, math.ceil(max(rates) * step_count))
        ticks = [step / step_count for step in range(first_step, last_step + 1)]
        return cls(label, ticks[0], ticks[-1], ticks)

    def normalize_value(self, value: float) -> float:
        """Return the position of `value` on the axis, from 0 at `low` to 1 at `high`."""
        if self.is_logarithmic:
            return (math.log(value) - math.log(self.low)) / (math.log(self.high) - math.log(self.low))
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Series:
    """A named line through `points`."""

    name: str
    points: Sequence[Point]
    has_markers: bool = True


@dataclass(frozen=True)
class LinePlot:
    """A plot of several series. `reference_line` is drawn faintly, for example at chance level."""

    title: str
    caption: str
    x_axis: Axis
    y_axis: Axis
    series: Sequence[Series]
    reference_line: Sequence[Point] = ()

    def project_x(self, value: float) -> float:
        """Return the SVG x coordinate of `value`."""
        return round(LEFT_EDGE + self.x_axis.normalize_value(value) * (RIGHT_EDGE - LEFT_EDGE), 1)

    def project_y(self, value: float) -> float:
        """Return the SVG y coordinate of `value`."""
        return round(BOTTOM_EDGE - self.y_axis.normalize_value(value) * (BOTTOM_EDGE - TOP_EDGE), 1)

    def format_points(self, points: Sequence[Point]) -> str:
        """Return `points` as the `points` attribute of an SVG polyline."""
        return " ".join(f"{self.project_x(x)},{self.project_y(y)}" for x, y in points)


@dataclass(frozen=True)
class BarSegment:
    """One category of a stacked bar. `start` and `width` are fractions of the bar."""

    color_index: int
    category: str
    start: float
    width: float


@dataclass(frozen=True)
class StackedBarPlot:
    """A plot whose `bars` each have a name, and fractions by category that sum to at most 1."""

    title: str
    caption: str
    bars: Sequence[tuple[str, Mapping[str, float]]]

    @property
    def categories(self) -> list[str]:
        """The categories that are nonzero in any bar."""
        names = dict.fromkeys(name for _, fractions in self.bars for name in fractions)
        return [name for name in names if any(fractions.get(name) for _, fractions in self.bars)]

    def compute_segments(self, fractions: Mapping[str, float]) -> list[BarSegment]:
        """Return the nonempty segments of the bar with `fractions`."""
        segments = []
        start = 0.0
        for color_index, category in enumerate(self.categories):
            if width := fractions.get(category, 0):
                segments.append(BarSegment(color_index, category, start, width))
                start += width
        return segments


type Plot = LinePlot | StackedBarPlot
