"""The result of `bench audit --key`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from codeprivacy.tools.mark.key_file import CANDIDATE_COUNT
from codeprivacy.tools.mark.rank_test import MIN_MARK_COUNT, SIGNIFICANCE_LEVEL, RankTest

MARK_AUDIT_FORMAT = 1


@dataclass(frozen=True)
class RankedMark:
    """A mark's location at marking time, its `published` name, and its `rank`, or None if unranked."""

    file: str
    line: int
    function: str
    published: str
    rank: int | None


@dataclass(frozen=True)
class MarkAudit:
    """The result of `bench audit --key`. It has neither the secret nor any unpublished candidate.

    Attributes:
        path: The marked code, if it was given.
        model: The audited model's name.
        control: The control model's name, if there was one.
        attack: The model output that was scored, such as "token probabilities".
        test: The p-value and the effect size, or None if too few marks were ranked.
        counts: The number of marks in the key, `scored`, `ranked`, and `present` in `path`.
        rounds: The `created` time, `commitment` and number of `marks` of each audited round.
        settings: The options that were used, the revisions of the models, and the command.
        environment: The software and hardware that were used.
        report: The path of the HTML report.
        marks: The scored marks.
    """

    path: str | None
    model: str
    control: str | None
    attack: str
    test: RankTest | None
    counts: dict[str, int]
    rounds: list[dict[str, Any]]
    settings: dict[str, Any]
    environment: dict[str, str]
    report: Path
    marks: list[RankedMark] = field(repr=False)

    @property
    def verdict(self) -> str:
        """`evidence`, `no evidence` or `inconclusive`."""
        if self.test is None:
            return "inconclusive"
        return "evidence" if self.test.p_value <= SIGNIFICANCE_LEVEL else "no evidence"

    @property
    def p_value(self) -> float | None:
        """The exact one-sided p-value, or None if the audit is inconclusive."""
        return self.test.p_value if self.test else None

    @property
    def headline(self) -> str:
        """The verdict as one line."""
        if self.test is None:
            return "Inconclusive"
        subject = self.verdict.capitalize()
        return f"{subject} that the model trained on the marked code (p = {self.test.p_value:.2g})"

    @property
    def reason(self) -> str:
        """The measurement behind the verdict."""
        if self.test is None:
            return (
                f"The model ranked the names of {self.counts['ranked']:,} of {self.counts['scored']:,} "
                f"marked variables, and the test needs {MIN_MARK_COUNT}."
            )
        lower_bound, upper_bound = self.test.auc_interval
        return (
            f"For {self.counts['ranked']:,} variables, a secret key drew one of {CANDIDATE_COUNT} names to "
            f"publish. The model prefers the published name to an unpublished one in {self.test.auc:.1%} of "
            f"comparisons (95% interval {lower_bound:.1%} to {upper_bound:.1%}). "
            "A model that never saw the code averages 50%."
        )

    @property
    def next_step(self) -> str:
        """What the user can do with this verdict."""
        if self.verdict == "evidence":
            return "Keep the key. Anyone with it and the model can repeat this audit."
        if self.verdict == "no evidence":
            return "This doesn't show that the code was left out of training. More marks give more power."
        if self.counts["scored"] >= MIN_MARK_COUNT:
            return "Audit the model's weights, or a server that gives the token probabilities of a prompt."
        if self.counts["scored"] < self.counts["marks"]:
            return "Raise --budget, or give a later --cutoff, to score more of the key's marks."
        return "Mark more code with this key, and audit a model that is trained after you publish it."

    def summary(self) -> dict[str, Any]:
        """Return the record, which `--json` prints."""
        return {
            "format": MARK_AUDIT_FORMAT,
            "kind": "marks",
            "verdict": self.verdict,
            "reason": self.reason,
            "next_step": self.next_step,
            "p_value": self.p_value,
            **asdict(self),
            "report": str(self.report),
        }
