"""AUC and the true-positive rate at low false-positive rates."""

from typing import Any

import datasets
import evaluate

from codeprivacy.tasks.membership import metrics as membership


class Membership(evaluate.Metric):  # type: ignore[misc]
    """The membership metrics of `predictions`, which are scores, against the labels `references`."""

    def _info(self) -> Any:
        return evaluate.MetricInfo(
            description="AUC, and TPR at the false-positive rates that the sample resolves.",
            citation="",
            inputs_description="predictions: scores, higher for a member. references: 1 for a member.",
            features=datasets.Features(
                {"predictions": datasets.Value("float64"), "references": datasets.Value("bool")}
            ),
        )

    def _compute(self, predictions: list[float], references: list[bool]) -> dict[str, float]:
        examples: dict[str, list[Any]] = {"score": predictions, "control_score": predictions}
        resamples = membership.compute_resamples(examples | {"member": references, "exposure": references})
        return {
            key: float(resamples[key][0])
            for key in ("auc", *membership.FALSE_POSITIVE_RATES)
            if key in resamples
        }
