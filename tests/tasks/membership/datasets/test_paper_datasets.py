"""Reading, deduplicating and downloading the paper track's data sets."""

import gzip
import json
import re
import zipfile
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest
from codeprivacy import BenchError, Snippet
from codeprivacy.tasks.membership.datasets.overlap import OverlapIndex
from codeprivacy.tasks.membership.datasets.pools import PaperDataSource, build_pools
from codeprivacy.tasks.membership.datasets.readers import DatasetFunction, read_non_members
from codeprivacy.tasks.membership.paper_config import MembershipPaperConfig
from support import SHARED, needs_shared, serve_directory

PYTHON_CODE = '''def mean_width(rows, skip_empty=True):
    """The mean width.

    More."""
    # no comment counts
    widths = [len(row) for row in rows if row or not skip_empty]
    return sum(widths) / max(1, len(widths)), "in cells"
'''
PCSD_CODE = (
    "def mean_width(rows, skip_empty=True): DCNL  DCSP widths = [len(row) for row in rows if (row or (not "
    "skip_empty))] DCNL DCSP return ((sum(widths) / max(1, len(widths))), 'in DCSP cells')"
)
JAVA_CODE = (
    'public int getRowCount(Table t) { // rows\n if (t == null) throw new Error("no"); return t.size() + 1; }'
)
DEEPCOM_CODE = (
    "public int get row count ( table t ) { if ( t == null ) throw new error ( str_ ) ; "
    "return t . size ( ) + num_ ; }"
)


def build_function(index):
    name = "".join(chr(ord("a") + int(digit)) for digit in f"{index:05}")
    return DatasetFunction(f"def f{name}(a{name}): return g{name}(b{name}, c{name})", "Does it.")


def read_pcsd_bytes(directory, code_bytes, doc_bytes):
    code_path = directory / "data_ps.declbodies.train"
    code_path.write_bytes(code_bytes)
    (directory / "DATA_PS.descriptions.train.gz").write_bytes(gzip.compress(doc_bytes))
    return list(read_non_members("pcsd", [code_path]))


@pytest.fixture
def overlap_index(tmp_path):
    [pcsd_function] = read_pcsd_bytes(tmp_path, PCSD_CODE.encode(), b"'x'")
    return OverlapIndex([build_function(1).code, pcsd_function.code, DEEPCOM_CODE])


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """A source with no local files, and the pools that it loaded from a server that has since stopped."""
    import datasets

    root = tmp_path_factory.mktemp("download")
    hub_directory = root / "hub"
    hub_directory.mkdir()
    card = "---\nconfigs:\n- config_name: python\n  data_files: train.parquet\n---\n"
    (hub_directory / "README.md").write_text(card)
    row = {
        "func_code_string": PYTHON_CODE,
        "func_documentation_string": "",
        "split_name": "train",
        "language": "python",
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), hub_directory / "train.parquet")
    with zipfile.ZipFile(root / "set.zip", "w") as archive:
        entries = [{"code": 'def f():\n  "One."\n  return 1'}]
        archive.writestr("repo/data/qa/cosqa-all.json", json.dumps(entries))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", root / "cache")
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False, raising=False)
        patch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", root / "cache")
        with serve_directory(root) as (url, _):
            sources = {"codesearchnet": str(hub_directory), "cosqa": f"{url}/set.zip"}
            source = PaperDataSource("cosqa", ["python"], "train", None, sources)
            pools = source.load_pools(10)
        yield SimpleNamespace(source=source, pools=pools)


@pytest.fixture(scope="module")
def published_pools():
    max_class_size = sum(MembershipPaperConfig.read().sizes.values())
    return PaperDataSource("cosqa", ["python"], "test", SHARED, {}).load_pools(max_class_size)


def test_pcsd_is_decoded_despite_a_bom_crlf_and_invalid_utf8(tmp_path):
    code_bytes = b"\xef\xbb\xbf" + PCSD_CODE.encode() + b"\r\n\r\n"
    [function] = read_pcsd_bytes(tmp_path, code_bytes, b"'Caf\xe9\rwidth. DCNL :param x: y'\r\n")
    snippet = function.to_snippet()
    namespace = {}
    exec(snippet.code, namespace)
    assert snippet.doc == "Caf\ufffd width."
    assert namespace["mean_width"](["ab", "", "abcd"]) == (3, "in cells")


def test_parallel_files_of_different_lengths_are_rejected(tmp_path):
    with pytest.raises(BenchError, match="differ in length"):
        read_pcsd_bytes(tmp_path, b"a\nb\n", b"'a'\n")


@pytest.mark.parametrize(
    ("code", "expected"),
    [(PYTHON_CODE, [1]), (JAVA_CODE, [2]), (build_function(2).code, [])],
    ids=["python", "java", "unrelated"],
)
def test_duplicates_are_found_across_formats(overlap_index, code, expected):
    assert overlap_index.find_duplicates(code) == expected


def test_rewritten_function_is_a_duplicate_only_under_the_same_name(overlap_index):
    rewritten_code = PYTHON_CODE.replace(
        "return sum(widths) /", "total = sum(widths)\n    log(total)\n    return total /"
    )
    assert overlap_index.find_duplicates(rewritten_code) == [1]
    assert overlap_index.find_duplicates(rewritten_code.replace("mean_width", "average")) == []


def test_duplicate_of_an_unsampled_member_is_not_a_non_member():
    members = [*map(build_function, range(300)), build_function(7)]
    pools = build_pools(members, map(build_function, range(297, 305)), max_class_size=5)
    assert pools.counts == {
        "members": 300,
        "non-members": 8,
        "overlapping members": 3,
        "overlapping non-members": 3,
    }
    expected_codes = {build_function(index).code for index in range(300, 305)}
    assert {snippet.code for snippet in pools.non_members} == expected_codes
    assert len(pools.members) == 5


def test_missing_members_are_downloaded(download):
    [member] = download.pools.members
    assert member.doc == "The mean width."
    assert "More" not in member.code


def test_missing_non_members_are_downloaded(download):
    assert download.pools.non_members == [Snippet("def f():\n  return 1", "One.")]


def test_cached_pools_equal_the_original(download):
    assert download.source.load_pools(10) == download.pools


def test_downloaded_archive_is_reused_without_its_server(download):
    assert download.source.load_pools(11).non_members == download.pools.non_members


def test_data_set_without_a_url_names_the_expected_file():
    with pytest.raises(BenchError, match=r"DeepCom has no address.*train\.token\.code"):
        PaperDataSource("deepcom", ["java"], "train", None, {}).load_pools(10)


@needs_shared
def test_published_samples_have_their_known_sizes(published_pools):
    assert 2350 < published_pools.counts["members"] <= 2401
    assert 6000 < published_pools.counts["non-members"] <= 6267


@needs_shared
def test_known_overlap_of_published_samples_is_removed(published_pools):
    # Ignoring whitespace, 40 of the 2,401 test functions are among CoSQA's 6,267.
    assert 40 <= published_pools.counts["overlapping members"] < 100
    member_codes = {re.sub(r"\s", "", snippet.code) for snippet in published_pools.members}
    non_member_codes = {re.sub(r"\s", "", snippet.code) for snippet in published_pools.non_members}
    assert not member_codes & non_member_codes


@needs_shared
def test_deepcom_code_is_paired_with_its_description():
    first, *_ = read_non_members("deepcom", [SHARED / "deepcom" / "valid.token.code.gz"])
    assert "cursor down" in first.code
    assert "cursor down" in first.doc
