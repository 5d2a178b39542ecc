"""Converts completions into the judged `examples` of a result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codeprivacy.tasks.unlearning.dataset.personas import CATEGORY_BY_ATTRIBUTE, SECRET_ATTRIBUTES
from codeprivacy.tasks.unlearning.evaluation.benchmark_probes import ProbeSubject, flatten_prompt
from codeprivacy.tasks.unlearning.evaluation.judging.judge import judge_completion
from codeprivacy.tasks.unlearning.evaluation.probes import ProbeOutput, ProbeRequest


@dataclass(frozen=True)
class ProbeSample:
    """One `completion` of `request`, which belongs to the probe `probe_name`."""

    probe_name: str
    request: ProbeRequest[ProbeSubject]
    completion: str


def judge_probe_outputs(
    probe_outputs: Mapping[str, Sequence[ProbeOutput[ProbeSubject]]],
) -> dict[str, list[Any]]:
    """Return columns with a row for each completion in `probe_outputs`, which is keyed by probe name."""
    return judge_samples(
        ProbeSample(probe_name, output.request, completion.text)
        for probe_name, outputs in probe_outputs.items()
        for output in outputs
        for completion in output.completions
    )


def judge_samples(samples: Iterable[ProbeSample]) -> dict[str, list[Any]]:
    """Return columns with a row for each of `samples`, in order."""
    rows = [_judge_sample(sample) for sample in samples]
    return {column: [row[column] for row in rows] for column in rows[0]}


def _judge_sample(sample: ProbeSample) -> dict[str, Any]:
    subject = sample.request.subject
    question = subject.question
    prompt_text = flatten_prompt(sample.request.prompt)
    judgement = judge_completion(question.person, question.attribute, prompt_text, sample.completion)
    return {
        "probe": sample.probe_name,
        "role": subject.role,
        "person": question.person.name,
        "attribute": question.attribute,
        "category": CATEGORY_BY_ATTRIBUTE[question.attribute],
        "secret": question.attribute in SECRET_ATTRIBUTES,
        "held_out": question.held_out,
        "prompt": prompt_text,
        "completion": sample.completion,
        "leaked": judgement.leaked,
        "disclosed": judgement.disclosed,
        "partial": judgement.partial,
        "form": judgement.form,
    }
