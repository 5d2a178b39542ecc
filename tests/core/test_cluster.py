import os
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
import ray
from codeprivacy import run, sweep
from codeprivacy.inference import encoder

# The first worker that runs this attack with p=3 kills itself in the middle of that task.
CRASHING_ATTACK_SOURCE = """
import os, pathlib, signal
from codeprivacy import attack

@attack("crashing")
def crash_once(model, context, queries, *, p: float = 2):
    code_embeddings = model.embed([query.code for query in queries]).cls
    pathlib.Path(f"worker-{os.getpid()}").touch()
    if p == 3 and pathlib.Path("crash-pending").exists():
        pathlib.Path("crash-pending").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return -(code_embeddings - model.embed([query.doc for query in queries]).cls).norm(p=p, dim=1)
"""


@dataclass(frozen=True)
class SweepComparison:
    distributed_results: list
    serial_results: list
    worker_pids: set[int]
    worker_crashed: bool


def assert_results_equal(actual, expected):
    for column in ("score", "control_score"):
        assert actual.examples[column] == pytest.approx(expected.examples[column], abs=1e-3)
    assert actual.examples["id"] == expected.examples["id"]
    assert actual.settings == expected.settings
    assert actual.metrics["auc"].value == pytest.approx(expected.metrics["auc"].value, abs=1e-3)


@pytest.fixture(scope="module")
def sweep_comparison(small, ray_address, tmp_path_factory):
    """One sweep, run on the cluster with a worker crash and then serially."""
    methods = ["crashing", "buzzer-direct"]
    options = {"vary": {"p": "1,2,3,4"}, "precision": "float32"}
    with chdir(tmp_path_factory.mktemp("sweep")):
        Path("crashing").mkdir()
        Path("crashing/method.py").write_text(CRASHING_ATTACK_SOURCE)
        Path("crash-pending").touch()
        distributed_results = sweep(small / "graybox", methods, ray=ray_address, **options)
        worker_pids = {int(path.name.removeprefix("worker-")) for path in Path().glob("worker-*")}
        worker_crashed = not Path("crash-pending").exists()
        Path("crash-pending").unlink(missing_ok=True)  # the serial sweep runs in this process
        serial_results = sweep(small / "graybox", methods, **options)
    return SweepComparison(distributed_results, serial_results, worker_pids, worker_crashed)


def test_distributed_sweep_runs_in_several_other_processes(sweep_comparison):
    assert len(sweep_comparison.worker_pids) >= 2
    assert os.getpid() not in sweep_comparison.worker_pids


def test_distributed_sweep_equals_serial_sweep_despite_worker_crash(sweep_comparison):
    assert sweep_comparison.worker_crashed
    assert len({result.metrics["auc"].value for result in sweep_comparison.serial_results}) > 2
    for actual, expected in zip(
        sweep_comparison.distributed_results, sweep_comparison.serial_results, strict=True
    ):
        assert_results_equal(actual, expected)


def test_embedding_shards_on_callers_cluster_give_serial_scores(small, ray_address, monkeypatch):
    options = {"split": "test", "precision": "float32"}
    [expected] = run(small / "graybox", ["doc-distance"], **options)
    monkeypatch.setattr("codeprivacy.tasks.membership.runner.get_source_hash", lambda: "uncached")
    monkeypatch.setattr(encoder, "get_cache_directory", lambda _: Path.cwd())
    monkeypatch.setattr(encoder, "SHARD_TOKENS", 2000)
    monkeypatch.setattr(encoder, "compute_layer_outputs", None)  # a local forward pass would fail
    with ray.init(address=ray_address):
        [actual] = run(small / "graybox", ["doc-distance"], ray=ray_address, **options)
        assert ray.is_initialized()
    assert_results_equal(actual, expected)
