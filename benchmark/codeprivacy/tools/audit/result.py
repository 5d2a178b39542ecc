"""The result of `bench audit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

AUDIT_FORMAT = 1
FALSE_DISCOVERY_RATE = 0.05
POWER_REFERENCE_AUC = 0.7  # the AUC at which power is stated
MAX_DISPLAYED_POWER = 0.99  # so that rounding never shows 100%
# The fields of `ScoredFunction` that the record stores. None of them contains code.
RECORD_FUNCTION_KEYS = ("file", "line", "name", "language", "score", "p_value", "flagged")
RECORD_MATCH_KEYS = ("file", "line", "name", "word_count", "control_log10_probability")


@dataclass(frozen=True)
class AuditVerdict:
    """The result for the suspect code as a whole.

    Attributes:
        verdict: `none` means that there was no unseen code, and no verbatim evidence.
        reason: One sentence that explains the verdict.
        next_step: What the user can do next.
        p_value: The one-sided p-value of `effect`.
        power: The probability of detecting an effect of `POWER_REFERENCE_AUC`.
        aucs: The unadjusted AUC of the model and of each baseline.
        effect: The model's AUC adjusted for the baselines (`value`), and its 95% interval (`low`, `high`).
        basis: What the evidence rests on: `comparison`, `verbatim` or both. Empty for the other verdicts.
    """

    verdict: Literal["evidence", "no evidence", "inconclusive", "none"]
    reason: str
    next_step: str
    p_value: float | None = None
    power: float | None = None
    aucs: Mapping[str, float] | None = None
    effect: Mapping[str, float] | None = None
    basis: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Highlight:
    """The characters from `start` to `end` of a text, and their `weight` as evidence, from 0 to 1."""

    start: int
    end: int
    weight: float


@dataclass(frozen=True)
class ScoredFunction:
    """A suspect function. `text` is the part that was scored, and `highlights` are spans of it."""

    file: str
    line: int
    name: str
    language: str
    score: float
    p_value: float | None
    flagged: bool
    text: str = field(repr=False)
    highlights: list[Highlight] = field(repr=False)


@dataclass(frozen=True)
class VerbatimMatch:
    """A passage of a suspect function that the model wrote, given the code before it.

    Attributes:
        word_count: The number of words and punctuation marks in the passage.
        control_log10_probability: The base-10 logarithm of the passage's probability under the control.
        prompt: The code that the model was given.
        original: The passage, as it stands in the file.
        continuation: All the scored code after `prompt`. It starts with `original`.
        generated: The model's output. It starts with `original`, apart from whitespace.
    """

    file: str
    line: int
    name: str
    word_count: int
    control_log10_probability: float
    prompt: str = field(repr=False)
    original: str = field(repr=False)
    continuation: str = field(repr=False)
    generated: str = field(repr=False)


@dataclass(frozen=True)
class Audit:
    """The result of `bench audit`.

    Attributes:
        path: The audited code.
        unseen: The path of the unseen code, if one was given.
        model: The audited model's name.
        control: The control model's name.
        attack: The model output that was scored, such as "token probabilities".
        outcome: The verdict, with its reason, p-value, power and AUCs.
        no_flags: Why no function could be flagged, or "" if any could.
        counts: The number of functions and files in each group, and of requests to a server.
        settings: The options that were used, the commits of the code and the revisions of the models.
        environment: The software and hardware that were used.
        report: The path of the HTML report.
        functions: The suspect functions, highest score first.
        skipped: The names of the omitted files and functions, by reason.
        verbatim: The long passages that the model reproduced.
        command: The command line that repeats the audit.
    """

    path: str
    unseen: str | None
    model: str
    control: str
    attack: str
    outcome: AuditVerdict
    no_flags: str
    counts: dict[str, int]
    settings: dict[str, Any]
    environment: dict[str, str]
    report: Path
    functions: list[ScoredFunction] = field(repr=False)
    skipped: dict[str, list[str]] = field(repr=False)
    verbatim: list[VerbatimMatch] = field(default_factory=list, repr=False)
    command: str = ""

    @property
    def verdict(self) -> str:
        """`evidence`, `no evidence`, `inconclusive` or `none`."""
        return self.outcome.verdict

    @property
    def flagged(self) -> list[ScoredFunction]:
        """The functions that are individually significant."""
        return [function for function in self.functions if function.flagged]

    @property
    def headline(self) -> str:
        """The verdict as one line, with its p-value or power."""
        if self.verdict == "evidence" and list(self.outcome.basis) == ["verbatim"]:
            return "Evidence that the model trained on this code (verbatim reproduction)"
        if self.verdict == "evidence":
            return f"Evidence that the model trained on this code (p = {self.outcome.p_value:.2g})"
        if self.verdict == "no evidence":
            power = min(self.outcome.power or 0, MAX_DISPLAYED_POWER)
            return (
                "No evidence that the model trained on this code "
                f"(power {power:.0%} at AUC {POWER_REFERENCE_AUC})"
            )
        return "Inconclusive" if self.verdict == "inconclusive" else "No verdict"

    @property
    def finding(self) -> str:
        """The verdict as one sentence without statistical terms."""
        subject = f"the model {self.model} was trained on the code in {self.path}"
        if "verbatim" in self.outcome.basis:
            return (
                f"This audit found evidence that {subject}, or on a copy of it: shown only the beginning, "
                f"the model wrote out a long passage word for word in {len(self.verbatim):,} of its "
                "functions."
            )
        if self.verdict == "evidence":
            return (
                f"This audit found evidence that {subject}, or on a copy of it: the model predicts this code "
                "clearly better than similar code that it cannot have seen."
            )
        if self.verdict == "no evidence":
            return (
                f"This audit found no evidence that {subject}, which is not proof that it wasn't: training "
                "often leaves no trace that can be measured."
            )
        return f"This audit could not tell whether {subject}, and supports neither conclusion."

    @property
    def effect_description(self) -> str:
        """The adjusted AUC with its interval, or "" if there was no comparison."""
        if not (effect := self.outcome.effect):
            return ""
        return f"AUC {effect['value']:.2f} (95% interval {effect['low']:.2f} to {effect['high']:.2f})"

    def summary(self) -> dict[str, Any]:
        """Return the record, which `--json` prints. It contains none of the code."""
        functions = [
            {key: getattr(function, key) for key in RECORD_FUNCTION_KEYS} for function in self.functions
        ]
        fields = {key: value for key, value in vars(self).items() if key != "outcome"}
        return {
            "format": AUDIT_FORMAT,
            **vars(self.outcome),
            "basis": list(self.outcome.basis),
            **fields,
            "verbatim": [{key: getattr(match, key) for key in RECORD_MATCH_KEYS} for match in self.verbatim],
            "report": str(self.report),
            "functions": functions,
        }
