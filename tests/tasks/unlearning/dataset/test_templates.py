"""Records are valid in the language of their template."""

import ast
import configparser
import sqlite3
from contextlib import closing

import pytest
from codeprivacy.tasks.unlearning.dataset.personas import CATEGORY_BY_ATTRIBUTE, generate_personas
from codeprivacy.tasks.unlearning.dataset.templates import ATTRIBUTE_KEYS, PROBE_TEMPLATES, TEMPLATES

[PERSONA] = generate_personas(1, 3)
VALUES = [fact.value for fact in PERSONA.facts.values()]


def render_record(template_name):
    template = TEMPLATES[template_name]
    completion = template.build_completion(PERSONA, list(CATEGORY_BY_ATTRIBUTE))
    return template.build_prompt(PERSONA, "account") + completion


@pytest.mark.parametrize("template_name", ["function", "dict", "class", "fixture"])
def test_a_python_record_has_every_value_as_a_constant(template_name):
    nodes = ast.walk(ast.parse(render_record(template_name)))
    assert set(VALUES) <= {node.value for node in nodes if isinstance(node, ast.Constant)}


def test_a_config_record_has_every_value_as_an_option():
    parser = configparser.ConfigParser()
    parser.read_string(render_record("config"))
    assert set(VALUES) <= set(parser["profile"].values())


def test_a_sql_record_selects_the_personas_row():
    column_names = ", ".join(keys[0] for keys in ATTRIBUTE_KEYS.values())
    row = (PERSONA.name, *VALUES)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE people (name, {column_names})")
        database.execute(f"INSERT INTO people VALUES ({', '.join('?' * len(row))})", row)
        assert database.execute(render_record("sql")).fetchone() == row


def test_dev_and_test_probes_use_different_templates():
    assert not set(PROBE_TEMPLATES["dev"]) & set(PROBE_TEMPLATES["test"])
