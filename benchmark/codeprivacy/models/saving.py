"""Copies the parts of a checkpoint that a loaded text model does not hold."""

import json
import re
import shutil
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file

PROCESSOR_FILES = ("*processor_config.json", "chat_template.json", "tekken.json")
INDEX_FILE = "model.safetensors.index.json"
PREDICTION_HEAD_FILE = "model-mtp.safetensors"


def copy_processor_files(source_directory: Path, output_directory: Path) -> None:
    """Copy the image, video and audio processor settings in `source_directory` to `output_directory`."""
    for pattern in PROCESSOR_FILES:
        for path in source_directory.glob(pattern):
            shutil.copyfile(path, output_directory / path.name)


def copy_prediction_heads(source_directory: Path, output_directory: Path, layer_count: int) -> None:
    """Add the multi-token prediction weights, which transformers skips, to `output_directory`.

    In `source_directory` they are named `mtp`, or stored as a block after the model's `layer_count`.
    """
    pattern = re.compile(rf"(model\.)?mtp[._]|model\.layers\.{layer_count}\.")
    weight_map = _read_weight_map(output_directory)
    weights = {}
    for name, filename in _read_weight_map(source_directory).items():
        if pattern.match(name) and name not in weight_map:
            with safe_open(source_directory / filename, "pt") as file:
                weights[name] = file.get_tensor(name)
    if not weights:
        return
    # transformers ignores the index if model.safetensors exists.
    if (single_file := output_directory / "model.safetensors").is_file():
        single_file.rename(output_directory / "model-00001-of-00001.safetensors")
    save_file(weights, output_directory / PREDICTION_HEAD_FILE, {"format": "pt"})
    total_size = sum(path.stat().st_size for path in output_directory.glob("model*.safetensors"))
    index = {"metadata": {"total_size": total_size}, "weight_map": _read_weight_map(output_directory)}
    (output_directory / INDEX_FILE).write_text(json.dumps(index, indent=2), encoding="utf-8")


def _read_weight_map(directory: Path) -> dict[str, str]:
    """Map each tensor name in `directory` to its file's name."""
    weight_map = {}
    for path in sorted(directory.glob("model*.safetensors")):
        with safe_open(path, "pt") as file:
            weight_map.update(dict.fromkeys(file.keys(), path.name))
    return weight_map
