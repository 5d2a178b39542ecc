"""Pass@k, from `code_eval`'s predictions, references and k, in the sandbox."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate

from codeprivacy.core.validation import require
from codeprivacy.sandbox.python import run_python, verify_sandbox
from codeprivacy.sandbox.sandbox import Sandbox
from codeprivacy.tasks.coding import metrics as coding


class PassAtK(evaluate.Metric):  # type: ignore[misc]
    """The Pass@k of the programs in `predictions` under the tests in `references`, for each of `k`."""

    def _info(self) -> Any:
        string_feature = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Unbiased pass@k of Python programs, run in codeprivacy's sandbox.",
            citation="",
            inputs_description="predictions: each problem's programs. references: each problem's test code.",
            features=datasets.Features(
                {"predictions": datasets.Sequence(string_feature), "references": string_feature}
            ),
        )

    def _compute(
        self, predictions: list[list[str]], references: list[str], k: Sequence[int] = coding.DEFAULT_K_VALUES
    ) -> dict[str, float]:
        require(all(predictions), "every problem needs at least one program.")
        problem_indices = [index for index, programs in enumerate(predictions) for _ in programs]
        sources = [
            f"{code}\n{test}"
            for programs, test in zip(predictions, references, strict=True)
            for code in programs
        ]
        with Sandbox() as sandbox:
            verify_sandbox(sandbox)
            causes = list(
                sandbox.map(lambda source: run_python(sandbox, source, "check").verdict.cause, sources)
            )
        examples: dict[str, list[Any]] = {
            "id": problem_indices,
            "unit": problem_indices,
            "language": ["python"] * len(problem_indices),
            "verdict": causes,
        }
        return {key: estimate.value for key, estimate in coding.compute_estimates(examples, k).items()}
