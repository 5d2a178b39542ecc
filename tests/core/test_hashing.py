import pytest
from codeprivacy.core.hashing import MODEL_DIRECTORIES, OUTPUT_INDEPENDENT_DIRECTORIES, compute_directory_hash
from codeprivacy.core.paths import PACKAGE_DIRECTORY

WHEEL_ONLY_DIRECTORIES = {"shipped"}
LISTED_DIRECTORIES = sorted({*MODEL_DIRECTORIES, *OUTPUT_INDEPENDENT_DIRECTORIES} - WHEEL_ONLY_DIRECTORIES)


@pytest.mark.parametrize("name", LISTED_DIRECTORIES)
def test_listed_directory_exists_and_contains_source(name):
    assert list((PACKAGE_DIRECTORY / name).glob("*.py"))


@pytest.mark.parametrize(
    ("file_name", "changes_hash"),
    [("sub/a.py", True), ("a.txt", False), (".hidden/a.py", False), ("excluded/a.py", False)],
)
def test_directory_hash_covers_only_matching_files(tmp_path, file_name, changes_hash):
    original_hash = compute_directory_hash(tmp_path, "*.py", exclude=("excluded",))
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    (tmp_path / file_name).write_text("x = 1")
    actual_hash = compute_directory_hash(tmp_path, "*.py", exclude=("excluded",))
    assert (actual_hash != original_hash) == changes_hash
