import gc

import pytest
from hypothesis import settings
from support import get_shared_directory

FIXTURE_MODULES = (
    "coding",
    "paper",
    "project",
    "ray_cluster",
    "small_coder",
    "small_encoder",
    "small_generator",
    "tiny_models",
)
pytest_plugins = [f"fixtures.{name}" for name in FIXTURE_MODULES]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """One cache for all test processes, as for concurrent runs of a user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CODEPRIVACY_CACHE", str(get_shared_directory(tmp_path_factory, "shared-cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def freeze_imported_objects():
    """The package collects garbage after each model, which would otherwise scan all that was imported."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    """Frozen objects are never finalized, which Triton reports as leaks at exit."""
    gc.unfreeze()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEPRIVACY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
