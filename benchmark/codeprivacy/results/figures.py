"""The figure model of the run report, and its matplotlib style."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

PANEL_INCHES = 3.3
# Labels are never parsed as formulas, and the same record renders to the same bytes.
STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "codeprivacy",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}
UNDATED_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Figure:
    """A figure that is drawn on demand: `draw` receives an empty matplotlib figure of `size_inches`."""

    title: str
    caption: str
    size_inches: tuple[float, float]
    draw: Callable[[Any], None]

    def render(self, file_formats: Sequence[str]) -> dict[str, bytes]:
        """Draw the figure once, and return its file content in each of `file_formats`."""
        import matplotlib.figure

        content_by_format = {}
        with matplotlib.rc_context(STYLE):
            figure = matplotlib.figure.Figure(self.size_inches, layout="constrained")
            self.draw(figure)
            for file_format in file_formats:
                buffer = io.BytesIO()
                figure.savefig(buffer, format=file_format, metadata=UNDATED_METADATA[file_format])
                content_by_format[file_format] = buffer.getvalue()
        return content_by_format
