from itertools import combinations

import pytest
from codeprivacy.core.validation import read_toml
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.splits import build_manifest
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.membership.targets.recipes import EncoderRecipe
from codeprivacy.tasks.targets import Target, get_recipe_settings


@pytest.fixture(scope="module")
def shipped_task():
    return load_task("cmi-graybox")


@pytest.fixture(scope="module")
def shipped_recipe(shipped_task):
    return read_toml(EncoderRecipe, shipped_task.recipe)


@pytest.fixture(scope="module")
def shipped_target(shipped_task):
    return Target.read(shipped_task.target)


@pytest.fixture(scope="module")
def shipped_pools(shipped_recipe):
    return Corpus.read(shipped_recipe.corpus).pools


def test_shipped_pools_contain_at_least_24000_functions(shipped_pools):
    assert sum(map(len, shipped_pools.values())) >= 24_000


def test_shipped_pools_are_disjoint(shipped_pools):
    for first_pool, second_pool in combinations(shipped_pools.values(), 2):
        assert set(first_pool).isdisjoint(second_pool)


def test_shipped_manifest_is_reproduced_by_seed_0(shipped_pools, shipped_recipe, shipped_target):
    actual = build_manifest(shipped_pools, shipped_recipe.queries, list(shipped_recipe.exposure), seed=0)
    assert actual == shipped_target.manifest


@pytest.mark.parametrize("task_name", ["cmi-whitebox", "cmi-graybox", "cmi-blackbox"])
def test_task_pins_the_shipped_manifest(shipped_target, task_name):
    assert load_task(task_name).split_id == shipped_target.manifest.id


def test_shipped_test_split_has_documented_sizes(shipped_target):
    assert len(shipped_target.manifest.members["test"]) == 1000
    assert len(shipped_target.manifest.non_members["test"]) == 3000


def test_shipped_target_matches_its_file_hashes(shipped_target):
    shipped_target.verify()


def test_shipped_target_was_trained_with_the_shipped_recipe(shipped_target, shipped_recipe):
    assert shipped_target.recipe == get_recipe_settings(shipped_recipe)


def test_shipped_target_is_under_18_mb(shipped_task):
    assert sum(path.stat().st_size for path in shipped_task.target.rglob("*.*")) < 18e6


def test_nonzero_seed_assigns_members_independently_of_public_labels():
    pools = {
        "members": [f"m{index}" for index in range(1000)],
        "non-members": [f"n{index}" for index in range(3000)],
    }
    member_ids = build_manifest(pools, {"test": [400, 400]}, ["all"], seed=7).exposure["all"]
    assert sum(member_id.startswith("m") for member_id in member_ids) == pytest.approx(250, abs=45)
