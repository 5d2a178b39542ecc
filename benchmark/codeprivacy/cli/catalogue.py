"""`bench list`."""

from typing import Any

import codeprivacy
from codeprivacy.cli.options import JsonOption
from codeprivacy.cli.output import print_json


def list_catalogue(as_json: JsonOption = False) -> None:
    """List the tasks, the methods and their settings."""
    catalogue = codeprivacy.catalogue()
    if as_json:
        print_json(catalogue)
    else:
        _print_catalogue(catalogue)


def _print_catalogue(catalogue: dict[str, list[dict[str, Any]]]) -> None:
    from rich.padding import Padding

    from codeprivacy.cli.printing import console

    for category, entries in catalogue.items():
        console.print(category.capitalize(), style="bold underline")
        for entry in entries:
            version = f" v{entry['version']}" if "version" in entry else ""
            console.print(f"\n{entry['name']}{version}", style="bold")
            console.print(Padding.indent(_describe_entry(entry), 2))
        console.print()


def _describe_entry(entry: dict[str, Any]) -> str:
    items_by_label = {
        "Standard set": entry.get("methods"),
        "Needs": [f"{entry['access']} access"] if "access" in entry else None,
        "Tasks": entry.get("tasks"),
        "Settings": _format_settings(entry),
        "On the paper track": _format_settings(entry["paper"]) if "paper" in entry else None,
    }
    lines = [f"{label}: {', '.join(items)}" for label, items in items_by_label.items() if items]
    return "\n".join([entry["summary"], *lines])


def _format_settings(entry: dict[str, Any]) -> list[str]:
    descriptions = []
    for key, default in entry["settings"].items():
        description = f"{key}={default}"
        if key in entry["choices"]:
            description += f" ({'|'.join(map(str, entry['choices'][key]))})"
        descriptions.append(description)
    return descriptions
