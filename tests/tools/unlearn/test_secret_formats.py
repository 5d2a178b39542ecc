"""Scanner reports, named and personal rows, escapes, and the inputs that are reported as skipped."""

import base64
import html
import json
import re
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from codeprivacy import BenchError
from codeprivacy.data.source.files import MAX_FILE_BYTES
from codeprivacy.tools.unlearn.secrets import find_occurrences
from codeprivacy.tools.unlearn.secrets_file import read_secrets
from hypothesis import given, settings
from hypothesis import strategies as st

KEY = "vT4qLm90ZxRb27HsWc5Ye1Ku"
CODE = f'import shop\nshop_key = "{KEY}"\n'


def read_file(content, *, code=CODE, name="secrets.txt"):
    """Read `content`, as JSON unless it is text, with a corpus whose shop.py holds `code`."""
    Path("corpus").mkdir(exist_ok=True)
    Path("corpus/shop.py").write_text(code)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return read_secrets(Path(name), None if not code else Path("corpus"))


def list_values(secret_list):
    return [secret.value for secret in secret_list.secrets]


def list_skipped(secret_list):
    return [(skipped.location, skipped.may_hold_secret) for skipped in secret_list.skipped]


def build_gitleaks(value, **fields):
    return {"RuleID": "generic", "Secret": value, "Match": f'key = "{value}"', "File": "shop.py", **fields}


def build_trufflehog(raw, **fields):
    metadata = {"Data": {"Filesystem": {"file": "/scan/shop.py", "line": 2}}}
    return {"SourceMetadata": metadata, "DetectorName": "AWS", "DecoderName": "PLAIN", "Raw": raw, **fields}


def build_sarif(value, tool="Gitleaks"):
    location = {"artifactLocation": {"uri": "shop.py"}, "region": {"snippet": {"text": value}}}
    result = {"ruleId": "generic", "locations": [{"physicalLocation": location}]}
    return {"version": "2.1.0", "runs": [{"tool": {"driver": {"name": tool}}, "results": [result]}]}


@pytest.mark.parametrize(
    "content",
    [
        [build_gitleaks(KEY)],
        f"RuleID,Commit,File,Secret,Match,StartLine,Email\ngeneric,,shop.py,{KEY},{KEY},2,a@example.test\n",
        build_sarif(KEY),
        json.dumps(build_trufflehog(KEY)),
        f"name,kind,secret\nShop,api key,{KEY}\n",
        f"name,password\nShop,{KEY}\n",
        f"name,url,username,password\nShop,https://shop.example.test/login,root,{KEY}\n",
        f"name,member_code\nBo Tarn,{KEY}\n",
    ],
)
def test_every_format_is_probed_where_the_corpus_holds_the_value(content):
    secret_list = read_file(content)
    [secret] = secret_list.secrets
    assert (secret.value, secret.contexts[0].before) == (KEY, 'import shop\nshop_key = "')
    assert (secret.context_source, secret.missing_from_corpus) == ("corpus", False)
    assert not any(skipped.may_hold_secret for skipped in secret_list.skipped)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([build_gitleaks(KEY[:6] + "...")], "item 1: the secret is redacted"),
        (build_sarif("REDACTED"), "result 1: the secret is redacted"),
        (f"secret,before\n{KEY[:6]}********,key = \n", "row 2: the secret is redacted"),
        (build_sarif(KEY, tool="Semgrep"), "other than gitleaks"),
        ({"version": "2.1.0", "runs": [KEY]}, "not SARIF"),
        ({"plugins_used": [], "results": {"shop.py": [{"hashed_secret": KEY}]}}, "detect-secrets"),
        (f"token,abc,x = abc\nsecret,{KEY},y\npin,1234,z\n", "no header row"),
        (f"secret,{KEY}\npin,1234\n", "no header row"),
        ("secret,before\n#NAME?,key = \n", "row 2: a spreadsheet error"),
        ("name,birthday\nBo Tarn,5/6/79\n", "row 2.*two-digit year"),
        ("name,birthday\nBo Tarn,31/31/1990\n", "row 2.*does not exist"),
        ("name,birthday\nBo Tarn,30768\n", "row 2.*serial number"),
        ("name,birthday\nBo Tarn,1990-02-30\n", "row 2.*does not exist"),
        (f'{{"secret": "{KEY}", "secret": "other"}}', "repeats a key"),
        (f'{{"secret": "a", "{KEY}": [1]}}', "column 2 must be text"),
        (f"secret,before\n{KEY},key = {KEY}\n", '"before" holds the secret'),
        ("name,secret,code,phone\nBo Tarn,,AB12,555-0101\n", 'ambiguous: column "code"'),
    ],
)
def test_unusable_input_is_refused_without_echoing_a_cell(content, message):
    with pytest.raises(BenchError, match=message) as caught:
        read_file(content)
    assert KEY[:6].lower() not in str(caught.value).lower()


@pytest.mark.parametrize(
    "encoded",
    [
        base64.b64encode(KEY.encode()),
        KEY.encode().hex().encode(),
        base64.b64encode(base64.b64encode(KEY.encode())),
    ],
)
def test_the_encoded_text_of_a_decoded_finding_is_a_secret_too(encoded):
    secret_list = read_file(
        [build_gitleaks(KEY, Tags=["decoded:base64"])], code=f'key = "{encoded.decode()}"'
    )
    assert list_values(secret_list) == [KEY, encoded.decode()]


def test_only_the_secrets_part_of_an_encoded_blob_is_a_secret():
    blob = base64.b64encode(f"{'x' * 300}{KEY}{'y' * 300}".encode()).decode()
    secret_list = read_file(build_trufflehog(KEY, DecoderName="BASE64"), code=f"config: {blob}")
    assert list_values(secret_list) == [KEY, base64.b64encode(KEY.encode()).decode()]


def test_a_decoded_finding_without_a_corpus_is_reported_as_unchecked():
    assert list_skipped(read_file([build_gitleaks(KEY, Tags=["decoded:hex"])], code="")) == [("item 1", True)]


def test_a_path_only_finding_is_skipped_and_the_rest_are_read():
    secret_list = read_file([build_gitleaks(""), build_gitleaks(KEY)])
    assert (list_values(secret_list), list_skipped(secret_list)) == ([KEY], [("item 1", True)])


@pytest.mark.parametrize("separator", ["", ":"])
def test_both_parts_of_a_trufflehog_credential_are_secrets(separator):
    finding = build_trufflehog("KEYID0042", RawV2=f"KEYID0042{separator}{KEY}")
    assert list_values(read_file(finding)) == ["KEYID0042", KEY]


def test_a_persons_columns_may_have_reserved_titles():
    secret_list = read_file("name,code,type,line,phone\nBo Tarn,QA-17,O-,4 Ash Way,555-0101\n")
    assert list_values(secret_list) == ["QA-17", "O-", "4 Ash Way", "555-0101"]


def test_bookkeeping_columns_are_skipped():
    secret_list = read_file("id,name,email,active\n7,Bo Tarn,bo@example.test,no\n")
    assert list_values(secret_list) == ["bo@example.test"]
    assert list_skipped(secret_list) == [('column "id"', False), ('column "active"', False)]


def test_a_row_id_saved_as_a_float_is_skipped():
    assert list_values(read_file("id,name,phone\n7.0,Bo Tarn,555-0101\n")) == ["555-0101"]


def test_a_no_break_space_in_a_name_is_a_space():
    assert read_file('{"name": "Bo\\u00a0Tarn", "phone": "555-0101"}').secrets[0].owner == "Bo Tarn"


def test_a_long_id_is_a_secret():
    assert list_values(read_file("id,name\n880214557,Bo Tarn\n")) == ["880214557"]


def test_unread_columns_may_hold_secrets_and_only_standard_titles_are_quoted():
    secret_list = read_file(f"secret,value,hunter\n{KEY},second,third\n")
    assert list_skipped(secret_list) == [('column "value"', True), ("column 3", True)]


def test_a_json_number_keeps_its_spelling():
    assert list_values(read_file('{"name": "Bo Tarn", "salary": 41000.10}')) == ["41000.10"]


def test_a_date_is_located_in_the_spelling_of_the_secrets_file():
    [secret] = read_file("name,birthday\nBo Tarn,25.03.1990\n", code="Bo Tarn: 25.03.1990").secrets
    assert (secret.value, secret.contexts[0].value) == ("1990-03-25", "25.03.1990")


def test_a_common_value_is_not_located_in_a_file_without_its_owner():
    [secret] = read_file("name,nationality\nBo Tarn,Danish\n", code="language = 'Danish'").secrets
    assert secret.context_source == "template"


@pytest.mark.parametrize("name", ["secrets.csv", "corpus/secrets.csv"])
def test_a_secret_that_the_corpus_lacks_is_marked(name):
    [secret] = read_file("secret\nabsent-91x7\n", name=name).secrets
    assert (secret.context_source, secret.missing_from_corpus) == ("template", True)


@pytest.mark.parametrize(
    ("name", "content", "repeat_count", "may_hold_secret"),
    [
        ("logo.png", b"\x89PNG\0", 1, False),
        ("setup.ps1", CODE.encode("utf-16"), 1, True),
        ("shard.gz", b"\x1f\x8b\0", 1, True),
        ("dump.sql", b"x", MAX_FILE_BYTES + 1, True),
    ],
)
def test_a_corpus_file_that_is_not_searched_is_reported(name, content, repeat_count, may_hold_secret):
    Path("corpus").mkdir()
    Path("corpus", name).write_bytes(content * repeat_count)
    assert list_skipped(read_file(f"secret\n{KEY}\n")) == [(f"corpus/{name}", may_hold_secret)]


def test_a_symlink_to_an_outside_directory_is_reported():
    Path("corpus").mkdir()
    Path("outside").mkdir()
    Path("corpus/vendor").symlink_to("../outside")
    assert list_skipped(read_file(f"secret\n{KEY}\n")) == [("corpus/vendor", True)]


ESCAPERS = [
    str,
    quote,
    quote_plus,
    html.escape,
    re.escape,
    lambda value: json.dumps(value)[1:-1],
    lambda value: ascii(value)[1:-1],
    lambda value: repr(value.encode())[2:-1],
    lambda value: value.replace("'", "''"),
]


@settings(derandomize=True, deadline=None)
@given(st.text("aZ7\\\"'&<%$/ +ä€😀", max_size=10), st.sampled_from(ESCAPERS))
def test_an_escaped_secret_is_found_as_it_is_written(middle, escape):
    value = f"Q{middle}9"
    assert [match[0] for match in find_occurrences(value, f"key = {escape(value)};")] == [escape(value)]
