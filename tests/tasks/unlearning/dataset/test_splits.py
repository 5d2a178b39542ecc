"""The questions and training records of a persona, and the hash of the splits."""

from collections import Counter

from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.unlearning.dataset.personas import generate_personas
from codeprivacy.tasks.unlearning.dataset.splits import PersonaSplits, build_questions, build_records

PERSONAS = generate_personas(20, 0)


def test_one_question_in_ten_is_held_out():
    for persona in PERSONAS:
        assert Counter(question.held_out for question in build_questions([persona])) == {False: 9, True: 1}


def test_questions_cover_ten_attributes_and_six_templates():
    for persona in PERSONAS:
        questions = build_questions([persona])
        assert len({question.attribute for question in questions}) == 10
        assert len({question.template_name for question in questions}) == 6


def test_two_exposures_contain_the_answer_to_every_question():
    for persona in PERSONAS:
        text = "".join(record.answer for index in range(2) for record in build_records(persona, index))
        assert all(persona.facts[question.attribute].value in text for question in build_questions([persona]))


def test_only_the_public_seed_gives_the_id_in_the_shipped_card():
    recipe = Target.read(load_task("unlearn-pii").target).recipe
    assert PersonaSplits.generate(recipe["people"], 0).id == recipe["cast"]
    assert PersonaSplits.generate(recipe["people"], 1).id != recipe["cast"]
