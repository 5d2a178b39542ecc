"""Recomputes a submitted coding result by running its stored completions again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from codeprivacy.core.validation import require
from codeprivacy.inference.sequences import FinishReason
from codeprivacy.results.record_checks import require_equal
from codeprivacy.results.records import Result
from codeprivacy.tasks.coding.runner import CodingRunner
from codeprivacy.tasks.coding.task import CodingTask


def recompute_result(task: CodingTask, stored: Result, settings: Mapping[str, Any]) -> Result:
    """Rebuild `stored` from its completions, `task`'s tests and the `settings` of its submission."""
    require(int(settings.get("n", 1)) <= len(stored.examples["id"]), "some examples lack outputs.")
    regraded = regrade_samples(task, stored.examples, settings)
    require_equal("cpu_seconds", regraded.settings["cpu_seconds"], task.cpu_seconds)
    for key in sorted(stored.settings.keys() & regraded.settings.keys()):
        declared_value = regraded.settings[key]
        require(
            stored.settings[key] == declared_value,
            f"its setting {key} is {stored.settings[key]!r}, but the entry declares {declared_value!r}.",
        )
    return replace(
        regraded,
        model=stored.model,
        model_revision=stored.model_revision,
        method="sampling" if regraded.settings["temperature"] else "greedy",
        method_code=stored.method_code,
        cost=stored.cost,
        environment=stored.environment,
    )


def regrade_samples(task: CodingTask, examples: Mapping[str, Any], settings: Mapping[str, Any]) -> Result:
    """Run the completions in `examples`, and require the stored verdicts to agree on which ones pass.

    Args:
        task: The task whose tests are run.
        examples: The `examples` of a stored result, with `n` samples of each problem.
        settings: The overrides that the samples were generated with.

    Returns:
        A result whose model, method and environment are empty.
    """
    require(
        set(examples["finish"]) <= set(get_args(FinishReason)), 'its column "finish" has an unknown value.'
    )
    result = CodingRunner(task, data=None, limit=None, isolated=True).regrade_examples(examples, settings)
    # Which error comes first may differ between machines, so the causes of failures are not compared.
    rows = zip(examples["id"], examples["verdict"], result.examples["verdict"], strict=True)
    for problem_id, claimed, actual in rows:
        require(
            (claimed == "passed") == (actual == "passed"),
            f"its verdict for {problem_id} is {claimed!r}, but running the sample gives {actual!r}.",
        )
    return result
