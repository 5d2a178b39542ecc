import subprocess
import sys


def test_metrics_load_through_evaluate_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    program = """
import evaluate, codeprivacy
programs = [["def add(a, b): return a * b", "def add(a, b): return a + b"]]
metric = evaluate.load(codeprivacy.metric_path("pass_at_k"))
print(metric.compute(predictions=programs, references=["assert add(2, 3) == 5"], k=[1, 2]))
metric = evaluate.load(codeprivacy.metric_path("membership"))
print(metric.compute(predictions=[4, 3, 2, 1], references=[1, 0, 1, 0]))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert process.stdout.splitlines() == ["{'pass_at_1': 0.5, 'pass_at_2': 1.0}", "{'auc': 0.75}"], (
        process.stderr
    )
