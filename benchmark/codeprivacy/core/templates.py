"""The Jinja environment of every HTML page."""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from codeprivacy.core.paths import SHIPPED_DIRECTORY

TEMPLATE_DIRECTORY = SHIPPED_DIRECTORY / "leaderboard"


def create_template_environment() -> Environment:
    """Return an environment that loads from `TEMPLATE_DIRECTORY`, with autoescaping and a `number` filter."""
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["number"] = _format_number
    return environment


def _format_number(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1000 else f"{value:.2g}"
