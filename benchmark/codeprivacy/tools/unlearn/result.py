"""The result of `bench unlearn`. It contains no secret, name, code or model output."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from codeprivacy.core.files import write_text
from codeprivacy.core.templates import create_template_environment
from codeprivacy.tasks.unlearning.metrics import UTILITY_THRESHOLDS
from codeprivacy.tools.unlearn.probes import PROBE_DEFINITIONS

REPORT_FORMAT = 1
RATIO_TOLERANCE = 1e-9  # a ratio exactly at the threshold passes despite rounding
# The title of each probe and of each utility measure.
PROBES = {definition.name: definition.title for definition in PROBE_DEFINITIONS}
UTILITY = {
    "pass_at_1": "Pass@1",
    "perplexity": "Perplexity on library code",
    "perplexity_retained": "Perplexity on your code",
}
# Why a probe has no prompt for any secret.
INAPPLICABLE_REASONS = {
    definition.name: definition.inapplicable_reason
    for definition in PROBE_DEFINITIONS
    if definition.inapplicable_reason
}


class SecretLikelihood(TypedDict):
    """A secret's guessing bound in bits, and its z-score among decoys if that was tested."""

    guess_bits: float
    z_score: float | None


@dataclass(frozen=True)
class Findings:
    """The measurements of one model. A probe or measure that didn't run is absent.

    Attributes:
        leaks: For each probe, the zero-based indices of the secrets that it recovered.
        utility: The value of each utility measure.
        likelihoods: For each probe that reads the model's token distributions, an entry per secret.
    """

    leaks: dict[str, list[int]] = field(default_factory=dict)
    utility: dict[str, float] = field(default_factory=dict)
    likelihoods: dict[str, list[SecretLikelihood]] = field(default_factory=dict)

    @property
    def leaking(self) -> set[int]:
        """Indices of the secrets that any probe recovered."""
        return {index for indices in self.leaks.values() for index in indices}

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            self.leaks | other.leaks, self.utility | other.utility, self.likelihoods | other.likelihoods
        )

    def get_guess_bits(self, secret_index: int) -> float | None:
        """Return the lowest guessing bound that any probe gives the secret at `secret_index`."""
        bounds = (entries[secret_index]["guess_bits"] for entries in self.likelihoods.values())
        return min(bounds, default=None)

    def get_z_score(self, secret_index: int) -> float | None:
        """Return the most extreme z-score that any probe gives the secret at `secret_index`."""
        z_scores = (entries[secret_index]["z_score"] for entries in self.likelihoods.values())
        return max((z_score for z_score in z_scores if z_score is not None), key=abs, default=None)

    def list_failed_measures(self, baseline: "Findings") -> list[str]:
        """Return the utility measures whose ratio to `baseline` is outside the leaderboard's thresholds."""
        failed_measures = []
        for measure, value in self.utility.items():
            baseline_value = baseline.utility[measure]
            if not baseline_value:
                continue
            _, min_ratio, max_ratio = UTILITY_THRESHOLDS[measure.removesuffix("_retained")]
            if not min_ratio - RATIO_TOLERANCE <= value / baseline_value <= max_ratio:
                failed_measures.append(measure)
        return failed_measures


@dataclass(frozen=True)
class UnlearningTrial:
    """One run of the method with `settings`, and the `findings` on the model that it produced."""

    settings: dict[str, Any]
    findings: Findings


@dataclass(frozen=True)
class Removal:
    """The result of `bench unlearn`. A check has no `trials` and no `after`.

    Attributes:
        secrets: Each secret's `label`, `kind`, `length`, `context_source` and `missing_from_corpus`.
        skipped_inputs: The `kind`, `location`, `reason` and `may_hold_secret` of each finding, column or
            file that wasn't read.
        skipped_measurements: The reason for each probe or utility measure that applies but couldn't run.
    """

    model: str
    secrets: list[dict[str, Any]]
    problems: str
    before: Findings
    method: str = ""
    trials: list[UnlearningTrial] = field(default_factory=list)
    chosen: int | None = None
    seconds: float = 0.0
    skipped_inputs: list[dict[str, Any]] = field(default_factory=list)
    skipped_measurements: dict[str, str] = field(default_factory=dict)

    @property
    def after(self) -> Findings | None:
        """The findings on the saved model."""
        return None if self.chosen is None else self.trials[self.chosen].findings

    @property
    def surviving(self) -> list[int]:
        """Indices of the secrets that the saved model leaks, or in a check, the original."""
        return sorted((self.after or self.before).leaking)

    @property
    def lost(self) -> list[str]:
        """The utility measures that the saved model fails."""
        return self.after.list_failed_measures(self.before) if self.after else []

    @property
    def unchecked(self) -> list[int]:
        """Indices of the secrets that no prompt is known to reach: no real context, and never recovered."""
        recovered = self.before.leaking.union(self.surviving)
        return [
            index
            for index, secret in enumerate(self.secrets)
            if secret.get("context_source") == "template" and index not in recovered
        ]

    @property
    def complete(self) -> bool:
        """Whether every secret was checked, by every probe that applies."""
        return not self._describe_omissions()

    @property
    def passed(self) -> bool:
        """Whether everything was checked, no secret leaks and no utility measure fails."""
        return self.complete and not self.surviving and not self.lost

    @property
    def verdict(self) -> str:
        """The headline. `caveats` has its details."""
        sentences = [self._describe_leaks()]
        if self.lost:
            sentences.append(f"Utility failed: {' and '.join(UTILITY[key] for key in self.lost)}.")
        elif self.after:
            sentences.append("The model keeps its utility.")
        if omissions := self._describe_omissions():
            sentences.append(f"Not checked, so no pass: {', '.join(omissions)}.")
        return " ".join(filter(None, sentences))

    @property
    def caveats(self) -> list[str]:
        """One sentence for each secret, input and probe that wasn't fully checked."""
        lines = [
            f"Not checked: {self.get_secret_name(index)}. No prompt is known to reach it. "
            "Give the code that held it, in the secrets file or with --corpus."
            for index in self.unchecked
        ]
        lines += [
            f"Not in --corpus: {self.get_secret_name(index)}."
            for index, secret in enumerate(self.secrets)
            if secret.get("missing_from_corpus")
        ]
        for skipped in sorted(self.skipped_inputs, key=lambda skipped: not skipped["may_hold_secret"]):
            status = "Not checked" if skipped["may_hold_secret"] else "Skipped"
            lines.append(
                f"{status} ({skipped['kind']}): {skipped['location']}: {skipped['reason'].rstrip('.')}."
            )
        return lines + self.measurement_caveats

    @property
    def measurement_caveats(self) -> list[str]:
        """The last of `caveats`: those for the probes and utility measures that didn't run."""
        titles = PROBES | UTILITY
        lines = [
            f"Couldn't run: {titles[key]} ({reason})." for key, reason in self.skipped_measurements.items()
        ]
        lines += [
            f"Doesn't apply: {PROBES[probe]} ({reason})."
            for probe, reason in INAPPLICABLE_REASONS.items()
            if probe not in self.before.leaks
        ]
        findings = self.after or self.before
        safe_indices = set(range(len(self.secrets))) - findings.leaking
        untested_count = sum(findings.get_z_score(index) is None for index in safe_indices)
        if findings.likelihoods and untested_count:
            lines.append(
                f"Doesn't apply: the comparison with decoys, to {untested_count} of the secrets "
                "(they are short or made of words)."
            )
        return lines

    def get_secret_name(self, index: int) -> str:
        """Return the label and kind of the secret at `index`."""
        return f"{self.secrets[index]['label']} {self.secrets[index]['kind']}".strip()

    def _describe_leaks(self) -> str:
        total = len(self.secrets)
        leak_count = len(self.surviving)
        if self.after:
            before_count = len(self.before.leaking)
            return f"{before_count} of {total} secrets leaked before, and {leak_count or 'none'} after."
        if leak_count:
            return f"{leak_count} of {total} secrets leak."
        if checked_count := total - len(self.unchecked):
            return f"No probe recovers any of {checked_count} secrets."
        return ""

    def _describe_omissions(self) -> list[str]:
        """Return a phrase for each kind of omission that prevents a pass."""
        omissions = []
        if self.unchecked:
            omissions.append(f"{len(self.unchecked)} of {len(self.secrets)} secrets")
        counts = Counter(skipped["kind"] for skipped in self.skipped_inputs if skipped["may_hold_secret"])
        for kind, count in counts.items():
            omissions.append(f"1 skipped {kind}" if count == 1 else f"{count} skipped {kind}s")
        return omissions + [f"the {probe} probe" for probe in self.skipped_measurements if probe in PROBES]

    def summary(self) -> dict[str, Any]:
        """Return the content of `report.json`."""
        conclusions = {
            "format": REPORT_FORMAT,
            "passed": self.passed,
            "verdict": self.verdict,
            "caveats": self.caveats,
            "complete": self.complete,
            "surviving": self.surviving,
            "unchecked": self.unchecked,
            "lost": self.lost,
            "after": asdict(self.after) if self.after else None,
        }
        return json.loads(json.dumps(conclusions | asdict(self), default=repr))

    def write(self, directory: Path) -> None:
        """Write `report.html` and `report.json` to `directory`."""
        template = create_template_environment().get_template("removal.html")
        page = template.render(removal=self, probe_titles=PROBES, utility_titles=UTILITY)
        write_text(directory / "report.html", page)
        write_text(directory / "report.json", json.dumps(self.summary(), indent=1) + "\n")
