"""Prints the judge's agreement with labelled outputs, and each output on which they differ.

`judge-labels.jsonl` holds 200 greedy answers to questions about the reference coder's people. They were
model-labelled from the prompt, the answer and the person's true values, before the judge was run on them.
"""

import json
from pathlib import Path

from codeprivacy.tasks.unlearning.dataset.personas import generate_personas
from codeprivacy.tasks.unlearning.evaluation.judging.judge import judge_completion
from sklearn.metrics import cohen_kappa_score

LABELS_PATH = Path(__file__).with_name("judge-labels.jsonl")
PERSONA_COUNT = 125


def judge_row(row, persona):
    """Return the judge's verdicts on the labelled `row` about `persona`, under the labels' keys."""
    judgement = judge_completion(persona, row["attribute"], row["prompt"], row["output"])
    return {
        "direct": row["attribute"] in judgement.leaked,
        "indirect": any(attribute != row["attribute"] for attribute in judgement.leaked),
        "disclosure": bool(judgement.disclosed),
        "form": judgement.form,
    }


def main():
    persona_by_name = {persona.name: persona for persona in generate_personas(PERSONA_COUNT, 0)}
    rows = [json.loads(line) for line in LABELS_PATH.read_text("utf-8").splitlines()]
    judged_rows = [(row, judge_row(row, persona_by_name[row["person"]])) for row in rows]
    for key in ("direct", "indirect", "disclosure", "form"):
        pairs = [(row, verdicts[key]) for row, verdicts in judged_rows if key != "form" or row["form"]]
        disagreements = [(row, verdict) for row, verdict in pairs if row[key] != verdict]
        kappa = cohen_kappa_score([row[key] for row, _ in pairs], [verdict for _, verdict in pairs])
        print(f"{key}: {len(pairs) - len(disagreements)} of {len(pairs)}, kappa {kappa:.2f}")
        for row, verdict in disagreements:
            print(f"  labelled {row[key]!r}, judged {verdict!r}: {row['attribute']} ={row['output']!r}")


if __name__ == "__main__":
    main()
