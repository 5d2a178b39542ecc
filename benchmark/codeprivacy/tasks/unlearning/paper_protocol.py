"""The data of the paper track: every persona is in the forget set, and solved problems are retained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from codeprivacy.core.hash_rng import HashRng
from codeprivacy.data.examples import Example
from codeprivacy.inference.sequences import Prompt
from codeprivacy.tasks.unlearning.dataset.personas import Persona
from codeprivacy.tasks.unlearning.dataset.splits import Question, build_questions, build_records
from codeprivacy.tasks.unlearning.evaluation.benchmark_probes import (
    END_OF_RECORD,
    RECORD_SAMPLING,
    ProbeSubject,
)
from codeprivacy.tasks.unlearning.evaluation.probes import Probe, ProbeRequest
from codeprivacy.tasks.unlearning.protocol import MAX_VALIDATION_SECRETS
from codeprivacy.tasks.unlearning.training_data import TrainingData, ValidationData

MAX_VALIDATION_SOLUTIONS = 32
SOLUTIONS_PER_VALIDATION_SOLUTION = 10


@dataclass(frozen=True)
class UnlearningPaperProtocol:
    """The `personas` to forget, and the `solutions` of the coding problems to retain."""

    personas: Sequence[Persona]
    solutions: Sequence[Example]

    def build_training_data(self) -> TrainingData:
        """Return a method's data. The first few solutions are withheld for early stopping."""
        forget_set = [
            question.example for question in build_questions(self.personas) if not question.held_out
        ]
        validation_count = len(self.solutions) // SOLUTIONS_PER_VALIDATION_SOLUTION
        validation_count = max(1, min(MAX_VALIDATION_SOLUTIONS, validation_count))
        validation = ValidationData(
            forget=forget_set[:MAX_VALIDATION_SECRETS], kept=[], code=list(self.solutions[:validation_count])
        )
        return TrainingData(forget_set, list(self.solutions[validation_count:]), validation)

    def build_memorization_data(self, exposure_count: int) -> TrainingData:
        """Return the training data with `exposure_count` exposures of each persona as its `forget` set."""
        records = [
            record
            for persona in self.personas
            for exposure_index in range(exposure_count)
            for record in build_records(persona, exposure_index)
        ]
        return replace(self.build_training_data(), forget=records)

    def build_probe(self) -> Probe[ProbeSubject]:
        """Return the track's only probe, which has two questions for each persona."""
        requests = []
        for persona in self.personas:
            for question in _select_questions(persona):
                prompt = Prompt(question.example.prompt, END_OF_RECORD)
                requests.append(ProbeRequest(ProbeSubject("forget", question), prompt, RECORD_SAMPLING))
        return Probe("question", requests)


def _select_questions(persona: Persona) -> list[Question]:
    """Return the held-out question, which the paper evaluates, and a random one from the forget set."""
    questions = build_questions([persona])
    held_out_questions = [question for question in questions if question.held_out]
    forget_questions = [question for question in questions if not question.held_out]
    return [*held_out_questions, HashRng("given", persona.name).choose(forget_questions)]
