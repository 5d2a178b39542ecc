"""Secrets files, as people and tools write them."""

import csv
import io
import json
import subprocess
from pathlib import Path

import pytest
from codeprivacy import BenchError
from codeprivacy.tools.unlearn.secrets import SecretOccurrence
from codeprivacy.tools.unlearn.secrets_file import read_secrets

TOKEN = "zq_81hx02mmtt4k"
PASSWORD = 'pä;ss,"word|77'
PEM_LINES = ["-----BEGIN KEY-----", *(f"{7**power:x}"[:40] for power in range(60, 66)), "-----END KEY-----"]
PEM_KEY = "\n".join(PEM_LINES)
VALUES = (TOKEN, PASSWORD, PEM_KEY)
TABLE = [("secret", "code"), *((value, f"x = 1\nkey = '{value}'\n") for value in VALUES)]
EXPECTED_CONTENTS = [(value, (SecretOccurrence("x = 1\nkey = '", value, "'\n"),)) for value in VALUES]
PERSON_CSV = 'Full Name;API key;Date of birth;Locker\nAda Fen;zq_1;25.03.1990;="0042"\n'


def read_content(content, name="secrets.csv", corpus=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_secrets(Path(name), Path(corpus) if corpus else None).secrets


def format_csv(rows, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


def list_contents(secrets):
    return [(secret.value, secret.contexts) for secret in secrets]


def run_git(*arguments):
    command = ["git", "-C", "repo", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(params=["report.json", "report.csv"])
def gitleaks_report(request):
    """The text and name of a report, whose secret is in a commit of `repo` but not in its working tree."""
    Path("repo").mkdir()
    Path("repo/app.py").write_text(f"import os\ntoken = '{TOKEN}'\n")
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "Add")
    Path("repo/app.py").write_text("import os\n")
    finding = {"RuleID": "generic-api-key", "StartLine": 2, "Match": f"token = '{TOKEN}'", "Secret": TOKEN}
    finding |= {"File": "app.py", "Commit": run_git("rev-parse", "HEAD"), "Author": "a", "Tags": []}
    if request.param.endswith(".json"):
        return json.dumps([finding], indent=1), request.param
    return format_csv([finding, finding.values()]), request.param


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("preamble", ["", "\ufeff", "sep=;\r\n", "Secrets\r\n\r\n", "Our leaks, March;;\r\n"])
def test_spreadsheet_csv_is_read_like_a_clean_one(delimiter, preamble):
    rows = [
        (" Secret ", "CODE", ""),
        *TABLE[1:3],
        ("", "", ""),
        [cell.replace("\n", "\r\n") for cell in TABLE[3]],
    ]
    assert list_contents(read_content(preamble + format_csv(rows, delimiter))) == EXPECTED_CONTENTS


def test_json_lines_are_read_like_csv():
    lines = [json.dumps({"Secret": value, "code": code}) for value, code in TABLE[1:]]
    assert list_contents(read_content("\n\n".join(lines), "secrets.jsonl")) == EXPECTED_CONTENTS


def test_repeated_secret_is_merged_with_both_contexts():
    secrets = read_content(format_csv([*TABLE, (TOKEN, f"TOKEN={TOKEN}")]))
    assert len(secrets) == 3
    assert [context.before for context in secrets[0].contexts] == ["x = 1\nkey = '", "TOKEN="]


def test_rewording_is_the_last_line_of_a_multiline_context():
    secret, *_ = read_content(format_csv([*TABLE, (TOKEN, f"TOKEN={TOKEN}")]))
    assert [context.before for context in secret.rewordings] == ["key = '"]


def test_repr_omits_the_value():
    assert TOKEN not in repr(read_content(format_csv(TABLE)))


@pytest.mark.parametrize("accented_letter", ["\u00e9", "e\u0301"])
def test_column_title_is_unicode_normalized(accented_letter):
    [secret] = read_content(f"name,num{accented_letter}ro\nAda Lind,55501428\n")
    assert secret.kind == "numéro"


def test_each_attribute_of_a_person_is_a_secret():
    assert [secret.value for secret in read_content(PERSON_CSV)] == ["zq_1", "1990-03-25", "0042"]


def test_person_in_json_is_read_like_csv():
    attributes = {"api_key": "zq_1", "date_of_birth": "1990-03-25", "locker": "0042"}
    secrets = read_content(json.dumps({"name": "Ada Fen", "attributes": attributes}), "secrets.jsonl")
    assert list_contents(secrets) == list_contents(read_content(PERSON_CSV))


def test_attribute_context_comes_from_a_record_template():
    expected = SecretOccurrence('user = {\n    "name": "Ada Fen",\n    "token": "', "zq_1", '",\n}\n\n')
    assert read_content(PERSON_CSV)[0].contexts[0] == expected


def test_attribute_rewordings_differ_from_its_training_contexts():
    secret, *_ = read_content(PERSON_CSV)
    training_prompts = {context.before for context in secret.contexts}
    assert training_prompts.isdisjoint(context.before for context in secret.rewordings)


@pytest.mark.parametrize("line_separator", ["\n", "\r\n    ", "\\n", '\\n" +\n  "'])
def test_corpus_locates_a_key_however_its_lines_are_joined(line_separator):
    spelling = line_separator.join(PEM_LINES)
    Path("repo/deep").mkdir(parents=True)
    Path("repo/deep/.env").write_bytes(f'pem = "{spelling}"\nagain = "{spelling}"'.encode())
    Path("repo/image.png").write_bytes(b"\0" + PEM_KEY.encode())
    [secret] = read_content(format_csv([("secret",), (PEM_KEY,)]), corpus="repo")
    expected = [(before, spelling.replace("\r", "")) for before in ('pem = "', '"\nagain = "')]
    assert [(context.before, context.value) for context in secret.contexts] == expected


def test_gitleaks_finding_without_a_corpus_uses_its_match(gitleaks_report):
    [secret] = read_content(*gitleaks_report)
    assert (secret.kind, secret.contexts[0].before) == ("generic_api_key", "token = '")


def test_gitleaks_finding_is_located_in_its_commit(gitleaks_report):
    [secret] = read_content(*gitleaks_report, corpus="repo")
    assert secret.contexts[0].before == "import os\ntoken = '"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{TOKEN}\nother\n", "no header row"),
        ("secret\n", "lists no secrets"),
        (f"secret\n{TOKEN}\n", "row 2: the code before the secret is not known.*--corpus"),
        (f"secret,code\n{TOKEN},key = 1\n", "row 2: its code must hold the secret"),
        (f"secret,code\n\n{TOKEN},a,{TOKEN}\n", "row 3: a cell has no title"),
        (f'secret,code\n"{TOKEN},a\n', "row 2: a quote is out of place"),
        (f"secret,code\n,{TOKEN}\n", 'row 2: it needs a "secret"'),
        ('name,card\nAda,"4,11111E+15"\n', "rounded a long number"),
        ("name,birthday\nAda,03/04/1990\n", "can be read two ways"),
        (f"secret\n{TOKEN}é".encode("cp1252"), "CSV UTF-8"),
        (f"secret\n{TOKEN}".encode("utf-16"), "CSV UTF-8"),
        ('[{"RuleID": "a", "Secret": "REDACTED"}]', "without --redact"),
        (f'{{"secret": ["{TOKEN}"]}}', "must be text or a number"),
        (f'[{{"Secret": "{TOKEN}"', "not valid JSON"),
        pytest.param("secret\n" + "x" * 20_001, "at most 20,000 characters", id="long"),
        pytest.param("secret\n" + "\n".join(map(str, range(5001))), "more than 5,000", id="many"),
    ],
)
def test_invalid_file_is_refused_with_its_cause_without_quoting_a_secret(content, message):
    with pytest.raises(BenchError, match=message) as caught:
        read_content(content)
    assert TOKEN not in str(caught.value)
