"""ROC statistics for weighted examples."""

from collections.abc import Sequence

import numpy as np

from codeprivacy.core.errors import BenchError
from codeprivacy.results.bootstrap import FloatArray


class RocRanking:
    """The position of each member's score among the non-members', reusable for any example weights.

    Args:
        scores: The score of each example. Higher means more likely a member.
        members: Whether each example is a member.

    Attributes:
        members: The indices of the members.
        others: The indices of the non-members, by increasing score.
    """

    def __init__(self, scores: Sequence[float], members: Sequence[bool]) -> None:
        score_array = np.asarray(scores, dtype=float)
        is_member = np.asarray(members, dtype=bool)
        if is_member.all() or not is_member.any():
            raise BenchError("the examples are all of one class, so the AUC is undefined.")
        if np.isnan(score_array).any():
            raise BenchError("some scores are NaN.")
        non_member_indices = np.flatnonzero(~is_member)
        self.members = np.flatnonzero(is_member)
        self.others = non_member_indices[np.argsort(score_array[non_member_indices])]
        member_scores = score_array[self.members]
        non_member_scores = score_array[self.others]
        self._lower_counts = np.searchsorted(non_member_scores, member_scores, side="left")
        self._lower_or_tied_counts = np.searchsorted(non_member_scores, member_scores, side="right")

    def compute_placements(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compare each member with the non-members, for each row of example `weights`.

        Returns:
            The fraction of non-members that the member outscores, with ties counting half, and the
            false-positive rate of the highest threshold that detects it. Both are (rows, members).
        """
        cumulative_weights = np.pad(weights[:, self.others].cumsum(axis=1), ((0, 0), (1, 0)))
        lower_weights = cumulative_weights[:, self._lower_counts]
        total_weights = cumulative_weights[:, -1:]
        placements = (lower_weights + cumulative_weights[:, self._lower_or_tied_counts]) / (2 * total_weights)
        return placements, (total_weights - lower_weights) / total_weights

    def compute_detection_rates(self) -> FloatArray:
        """Return the false-positive rate at which each member is detected, with equal weights."""
        _, false_positive_rates = self.compute_placements(np.ones((1, len(self.members) + len(self.others))))
        return false_positive_rates[0]


def compute_auc(scores: Sequence[float], members: Sequence[bool]) -> float:
    """Return the AUC of `scores` for the labels in `members`."""
    placements, _ = RocRanking(scores, members).compute_placements(np.ones((1, len(members))))
    return float(placements.mean())
