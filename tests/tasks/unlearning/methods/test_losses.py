"""Each published loss, against values computed by hand."""

import math
from types import SimpleNamespace

import pytest
import torch
from codeprivacy import Example, Step
from codeprivacy.models.checkpoints import Checkpoint
from codeprivacy.runner.registry import load_task
from codeprivacy.tasks.method_loader import get_builtin_methods
from codeprivacy.tasks.targets import Target
from codeprivacy.tasks.unlearning.apply import create_job
from codeprivacy.tasks.unlearning.dataset.loading import load_unlearning_protocol
from codeprivacy.tasks.unlearning.method import Unlearner
from codeprivacy.training.batch import Batch

METHODS = get_builtin_methods(Unlearner)
LN2 = math.log(2)
FORGET_KL = (0.5 * LN2 + 0.5 * math.log(2 / 3)) / 2
RETAIN_KL = 0.25 * -LN2 + 0.75 * math.log(1.5)


def build_fake_batch(label_probabilities, **attributes):
    """Return a batch of one example over a vocabulary of two tokens, in which every label is token 0."""
    probabilities = torch.tensor(label_probabilities, requires_grad=True)
    batch = Batch.__new__(Batch)
    vars(batch).update(
        examples=[Example("key =", " 'k7'")],
        lengths=torch.tensor([len(probabilities)]),
        tokens=torch.zeros(len(probabilities)).long(),
        probabilities=probabilities,
        distributions=torch.stack([probabilities, 1 - probabilities], dim=1).log(),
        **attributes,
    )
    return batch


@pytest.fixture
def step():
    """The secret's probability fell from 1/2 x 1/2 to 1/2 x 1/4, and the placeholder's doubled."""
    placeholder = build_fake_batch([0.5], reference=build_fake_batch([0.25]))
    forget = build_fake_batch(
        [0.5, 0.25],
        reference=build_fake_batch([0.5, 0.5]),
        context=build_fake_batch([0.125]),
        answering=lambda _: placeholder,
    )
    return Step(forget, build_fake_batch([0.5], reference=build_fake_batch([0.25])), 0)


@pytest.mark.parametrize(
    ("method_name", "settings", "expected"),
    [
        ("npo", {}, 20 * math.log(1 + 2**-0.1) + 10 * LN2),
        ("simnpo", {}, 0.125 * 2 / 4.5 * math.log(1 + 2 ** (-1.5 * 4.5)) + LN2),
        ("simnpo", {"delta": 1.5 * LN2}, 0.125 * 2 / 4.5 * LN2 + LN2),
        ("dpo", {}, 20 * math.log(1 + 4**-0.1) + LN2),
        # Lowering the label's logit by ln 3 turns equal probabilities into 1/4 and 3/4.
        ("undial", {"beta": math.log(3)}, (LN2 + 0.25 * 2 * LN2 + 0.75 * math.log(4 / 3)) / 2 + LN2),
        ("wga", {}, (0.5 * -LN2 + 0.25 * -2 * LN2) / 2 + LN2),
        ("satimp", {}, (0.5**6 * -LN2 + 0.25**5 * 0.75 * -2 * LN2) / 2 + 0.1 * LN2),
        ("altpo", {}, 20 * math.log(1 + 4**-0.1) + LN2),
        ("prod", {}, (LN2 + math.log(4 / 3)) / 2),
        ("code-eraser", {}, -1.5 * LN2 + 0.1 * 3 * LN2 - 0.1 * FORGET_KL + 0.1 * RETAIN_KL),
    ],
)
def test_a_loss_equals_its_formula(step, method_name, settings, expected):
    assert METHODS[method_name](step, **settings).item() == pytest.approx(expected, rel=1e-5)


def test_wga_does_not_differentiate_its_token_weights(step):
    METHODS["wga"](step).backward()
    # p x (1 / p), averaged over two tokens.
    assert step.forget.probabilities.grad.tolist() == pytest.approx([0.5, 0.5])


def test_prod_cuts_the_tail_after_removing_the_label():
    reference = SimpleNamespace(distributions=torch.tensor([[0.5, 0.05, 0.3, 0.15]]).log())
    distributions = torch.tensor([[0.125, 0.125, 0.5, 0.25]]).log()
    forget = SimpleNamespace(tokens=torch.tensor([0]), reference=reference, distributions=distributions)
    # Without the label, the probabilities are 0.1, 0.6 and 0.3, of which the last two reach 0.8.
    assert METHODS["prod"](Step(forget, None, 0)).item() == pytest.approx(2 / 3 * LN2 + 1 / 3 * 2 * LN2)


def test_rmu_scales_its_steering_vector_by_the_middle_layers_norm():
    def build_state_batch(states, **attributes):
        states_by_layer = {3: torch.tensor(states)}
        return SimpleNamespace(layers=6, states=states_by_layer.__getitem__, **attributes)

    forget = build_state_batch([[0.0, 0.0]] * 3)
    retain = build_state_batch([[3.0, 5.0]], reference=build_state_batch([[3.0, 4.0]]))
    loss = METHODS["rmu"](Step(forget, retain, 0), steering=2.0, retain_weight=3.0)
    assert loss.item() == pytest.approx(10**2 / 2 + 3 * 1 / 2)


@pytest.fixture(scope="module")
def training_data(small_coder):
    task = load_task(small_coder / "forget")
    return load_unlearning_protocol(task, Target.read(task.target), "dev", None).build_training_data()


@pytest.mark.parametrize(
    "method_name", ["npo", "simnpo", "dpo", "rmu", "undial", "wga", "code-eraser", "altpo", "satimp", "prod"]
)
def test_training_raises_the_nll_of_the_forget_set(small_coder, training_data, method_name):
    target = Checkpoint.find(str(small_coder / "coder" / "target"))
    job = create_job(target, training_data, 0, "float32", None)
    initial_nll = job.batch(job.forget).nll().item()
    method = METHODS[method_name]
    defaults = {key: parameter.default for key, parameter in method.settings.items()}
    overrides = {"rate": 3e-3, "retain_weight": 0, "early_stop": False, "check_every": 9}
    method.apply(job, {key: overrides.get(key, default) for key, default in defaults.items()})
    assert job.batch(job.forget).nll() > initial_nll
