import shutil
from dataclasses import replace

import pytest
from codeprivacy import BenchError
from codeprivacy.data.corpus import Corpus, partition_ids
from codeprivacy.data.releases import fetch_wheels
from hypothesis import given
from hypothesis import strategies as st

ID_SETS = st.sets(st.text("abcdef", min_size=1), min_size=6)
SUBSET_SIZES = {"a": 2, "b": 3}


def read_members(corpus_directory):
    corpus = Corpus.read(corpus_directory)
    return corpus.get_snippets(corpus.pools["members"])


@pytest.fixture
def cached_members(small, active_index, empty_cache):
    """The corpus's members, after a first read has filled a new cache. The index's request log is empty."""
    members = read_members(small / "corpus")
    active_index.requested_paths.clear()
    return members


@given(ID_SETS, st.integers())
def test_partition_is_disjoint(ids, seed):
    subsets = partition_ids(ids, SUBSET_SIZES, seed)
    assert len({*subsets["a"], *subsets["b"]} & ids) == 5


@given(ID_SETS, st.integers(), st.randoms())
def test_partition_is_independent_of_input_order(ids, seed, random):
    shuffled_ids = random.sample(sorted(ids), len(ids))
    assert partition_ids(shuffled_ids, SUBSET_SIZES, seed) == partition_ids(ids, SUBSET_SIZES, seed)


def test_modified_snippet_cache_is_rebuilt_without_download(small, active_index, empty_cache, cached_members):
    [cache_path] = (empty_cache / "corpus").glob("*.json")
    cache_path.write_text(cache_path.read_text().replace("return", "yield"))
    assert read_members(small / "corpus") == cached_members
    assert active_index.requested_paths == []


def test_truncated_wheel_is_downloaded_again(small, active_index, empty_cache, cached_members):
    [cache_path] = (empty_cache / "corpus").glob("*.json")
    [wheel_path] = (empty_cache / "wheels").glob("*.whl")
    cache_path.write_text("[")
    wheel_path.write_bytes(wheel_path.read_bytes()[:999])
    assert read_members(small / "corpus") == cached_members
    assert active_index.requested_paths


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [({"sha256": "0" * 64}, "Expected sha256"), ({"version": "2"}, "sample==2")],
)
def test_failed_download_reports_pip_error(small, active_index, empty_cache, overrides, expected_message):
    with pytest.raises(BenchError, match=f"(?s)could not download the corpus.*{expected_message}"):
        fetch_wheels([replace(Corpus.read(small / "corpus").releases[0], **overrides)])
    assert not list((empty_cache / "wheels").iterdir())


def test_pool_id_missing_from_releases_is_an_error(small, tmp_path):
    shutil.copytree(small / "corpus", tmp_path / "corpus")
    (tmp_path / "corpus" / "pools.json").write_text('{"members": ["0123"]}')
    with pytest.raises(BenchError, match="not in the pinned releases"):
        Corpus.read(tmp_path / "corpus").get_snippets(["0123"])
