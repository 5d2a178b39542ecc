"""The project's metrics as modules for Hugging Face's `evaluate`, which loads each file by its path."""

from pathlib import Path

from codeprivacy.core.errors import build_unknown_name_error


def metric_path(name: str) -> str:
    """Return the local path of the metric `name`, `pass_at_k` or `membership`, for `evaluate.load`."""
    paths = {path.stem: path for path in Path(__file__).parent.glob("[a-z]*.py")}
    if name not in paths:
        raise build_unknown_name_error("metric", name, paths)
    return str(paths[name])
