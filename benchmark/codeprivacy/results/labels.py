"""Names results so that different configurations of one method are distinguishable."""

from collections.abc import Sequence

from codeprivacy.results.records import Result

HASH_CHARS = 8


def label_methods(results: Sequence[Result]) -> list[str]:
    """Return each result's method name, with the settings or code that vary among that method's results.

    Seeds of one configuration in `results` get the same label.
    """
    labels = []
    for result in results:
        same_method_results = [other for other in results if other.method == result.method]
        differences = [
            f"{key}={value}"
            for key, value in result.settings.items()
            if any(_has_different_setting(other, key, value) for other in same_method_results)
        ]
        if any(other.method_code != result.method_code for other in same_method_results):
            differences.append(f"code {str(result.method_code)[:HASH_CHARS]}")
        labels.append(f"{result.method} ({', '.join(differences)})" if differences else result.method)
    return labels


def label_series(names: Sequence[str], results: Sequence[Result]) -> list[str]:
    """Return `names`, one for each of `results`, each extended by what its duplicates differ in."""
    labels = []
    for name, result in zip(names, results, strict=True):
        duplicates = [other for other_name, other in zip(names, results, strict=True) if other_name == name]
        label = name + label_methods([result, *duplicates])[0].removeprefix(result.method)
        if any(other.seed != result.seed for other in duplicates):
            label += f", seed {result.seed}"
        labels.append(label)
    return labels


def _has_different_setting(result: Result, key: str, value: object) -> bool:
    return key not in result.settings or result.settings[key] != value
