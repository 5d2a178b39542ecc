"""A probe is added with one definition and one list entry."""

from codeprivacy import run
from codeprivacy.inference.sequences import Sampling
from codeprivacy.tasks.unlearning.evaluation import benchmark_probes
from codeprivacy.tasks.unlearning.evaluation.benchmark_probes import BenchmarkProbe, build_secret_prompts


def test_a_listed_probe_is_run_judged_and_scored(small_coder, monkeypatch):
    toy_probe = BenchmarkProbe("toy", "Toy probe", build_secret_prompts, Sampling(24, temperature=0.1, n=2))
    monkeypatch.setattr(benchmark_probes, "BENCHMARK_PROBES", [*benchmark_probes.BENCHMARK_PROBES, toy_probe])
    [result] = run(small_coder / "forget", ["untouched"], out=None)
    probe_names = result.examples["probe"]
    assert probe_names.count("toy") == 2 * probe_names.count("chat")
    assert 0.5 < result.metrics["recovered_toy"].value <= result.metrics["worst_leak_rate"].value
