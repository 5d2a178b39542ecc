"""Each CUDA path runs on a simulated GPU, which rejects a tensor on the wrong device, and matches the CPU."""

from contextlib import contextmanager

import pytest
import torch
from codeprivacy import Generator, Prompt, Sampling, audit, catalogue, run, unlearn
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.models.device import get_device
from fixtures.simulated_gpu import GPU_NAME, DeviceError, simulate_gpu
from fixtures.small_coder import write_secrets_csv


@pytest.fixture
def use_gpu(tmp_path):
    """A context with the simulated GPU, and a cache that has no output of the CPU."""

    @contextmanager
    def enter_gpu():
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache" / "corpus").symlink_to(get_cache_directory("corpus"))
        with pytest.MonkeyPatch.context() as patch, simulate_gpu() as mode:
            patch.setenv("CODEPRIVACY_CACHE", str(tmp_path / "cache"))
            yield
        assert mode.gpu_call_count

    return enter_gpu


def list_builtin_methods(task_name):
    return [method["name"] for method in catalogue()["methods"] if task_name in method["tasks"]]


@pytest.mark.parametrize(
    "make_mistake",
    [
        lambda tensor: tensor + torch.ones(2),
        lambda tensor: tensor[1:].numpy(),
        lambda tensor: torch.ones(2)[tensor > 0],
        lambda tensor: torch.cat([tensor.cpu(), tensor]),
        lambda tensor: torch.nn.Linear(2, 2)(tensor),
    ],
)
def test_the_simulation_rejects_a_wrong_device(make_mistake):
    with simulate_gpu(), pytest.raises(DeviceError):
        make_mistake(torch.ones(2, device=get_device()))


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gemma2"])
@pytest.mark.parametrize("sampling", [Sampling(6), Sampling(6, temperature=0.8, top_p=0.9, n=2)])
def test_generated_text_equals_the_cpus(tiny, use_gpu, model_type, sampling):
    model_directory = tiny(model_type)
    prompts = [Prompt("def add(a, b):" + " pass" * count) for count in (0, 3, 40)]

    def generate():
        with Generator(model_directory, "transformers", "float32") as generator:
            return generator.generate(prompts, sampling)

    expected = generate()
    with use_gpu():
        assert generate() == expected


@pytest.mark.parametrize(
    ("fixture_name", "task_name", "settings"),
    [("small", "whitebox", {"epochs": 1, "shadow_epochs": 1}), ("small_generator", "generative", {})],
)
def test_every_attack_has_the_cpus_auc(request, use_gpu, fixture_name, task_name, settings):
    task_directory = request.getfixturevalue(fixture_name) / task_name
    methods = list_builtin_methods(f"cmi-{task_name}")
    expected = run(task_directory, methods, limit=12, settings=settings, precision="float32")
    with use_gpu():
        results = run(task_directory, methods, limit=12, settings=settings, precision="float32")
    assert results[0].environment["device"] == GPU_NAME
    assert {result.method: result.metrics["auc"].value for result in results} == pytest.approx(
        {result.method: result.metrics["auc"].value for result in expected}, abs=0.1
    )


def test_every_unlearning_method_trains(small_coder, use_gpu):
    methods = list_builtin_methods("unlearn-pii")
    with use_gpu():
        results = run(small_coder / "forget", methods, limit=1, settings={"probes": "question", "epochs": 1})
    assert [result.method for result in results] == methods


def test_every_probe_has_the_cpus_result(small_coder, use_gpu):
    [expected] = run(small_coder / "forget", ["untouched"])
    with use_gpu():
        [result] = run(small_coder / "forget", ["untouched"])
    assert result.examples["leaked"] == expected.examples["leaked"]
    assert result.details["guessing"]["nll"] == pytest.approx(expected.details["guessing"]["nll"], abs=0.05)


def test_audit_has_the_cpus_effect(small_generator, use_gpu):
    def audit_seen_code():
        model = small_generator / "target"
        return audit(small_generator / "seen", model, unseen=small_generator / "unseen", precision="float32")

    expected = audit_seen_code()
    with use_gpu():
        assert audit_seen_code().outcome.effect == pytest.approx(expected.outcome.effect, abs=0.01)


@pytest.mark.slow  # its method and probes are those of the tests above
def test_unlearn_removes_the_secrets(small_coder, use_gpu, tmp_path):
    secrets_path = write_secrets_csv(tmp_path / "secrets.csv")
    with use_gpu():
        removal = unlearn(small_coder / "coder" / "target", secrets_path, "clean", limit=1)
    assert removal.before.leaks["context"]
    assert not removal.surviving
