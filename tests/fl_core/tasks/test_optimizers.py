from dataclasses import dataclass

import numpy as np
import pytest

import fl_core as fl
from fl_core.tasks.local import User


class Scripted:
    """A model whose gradients are given in advance."""

    def __init__(self, gradients):
        self.gradients = iter(gradients)

    def gradient(self, weights, features, labels):
        return np.array([next(self.gradients)], dtype=float)


def scripted_user(optimizer, gradients):
    return User(np.ones((4, 1)), np.zeros(4, dtype=int), Scripted(gradients), optimizer, 0.1, None)


@pytest.mark.parametrize(
    ("optimizer", "direction"),
    [
        (fl.SGD(steps=2), 3 + 4),
        (fl.AdaGrad(steps=2), 3 / 3 + 4 / 5),
        (fl.AdaDelta(steps=2, decay=0.75), 3 / (9 / 4) ** 0.5 + 4 / (0.75 * 9 / 4 + 16 / 4) ** 0.5),
    ],
)
def test_two_steps_worked_by_hand_and_a_fresh_start_each_round(optimizer, direction):
    user = scripted_user(optimizer, [3, 4, 3, 4])
    assert [user.update(np.zeros(1))[0] for _ in range(2)] == pytest.approx([-0.1 * direction] * 2)


def test_adaptive_steps_go_on_until_the_exponent_is_no_larger():
    rounds = [[50, 2], [2, 20, 3], [1, 1, 0.2], [2, 2, 2, 2, 2], [5, 5, 5, 5, 5]]
    user = scripted_user(fl.SGD(steps=1, max_steps=5), np.concatenate(rounds))
    for gradients in rounds:
        assert user.update(np.zeros(1))[0] == pytest.approx(-0.1 * sum(gradients))
        assert user.steps == len(gradients)


def test_momentum_and_the_proximal_term_follow_pytorch(digits):
    torch = pytest.importorskip("torch")
    features, labels, model = digits.features[:50], digits.labels[:50], fl.Logistic(0)
    start = np.random.default_rng(0).normal(0, 0.1, 650)
    optimizer = fl.SGD(steps=6, batch=None, momentum=0.8, proximal=0.5)
    change = User(features, labels, model, optimizer, 0.1, None).update(start)

    weights = torch.tensor(start, requires_grad=True)
    peer = torch.optim.SGD([weights], lr=0.1, momentum=0.8)
    for _ in range(6):
        peer.zero_grad()
        logits = torch.tensor(features) @ weights[:640].view(64, 10) + weights[640:]
        distance = (weights - torch.tensor(start)).square().sum()
        (torch.nn.functional.cross_entropy(logits, torch.tensor(labels)) + 0.25 * distance).backward()
        peer.step()
    assert start + change == pytest.approx(weights.detach().numpy(), abs=1e-12)


@dataclass(frozen=True)
class Remembering:
    """Steps in place, on batches of two sizes, and mixes in its last change."""

    def update(self, user, weights):
        start = weights.copy()
        for batch in (4, 16):
            weights -= user.learning_rate * user.gradient(weights, batch)
        user.memory["last"] = weights - start + 0.5 * user.memory.get("last", 0)
        return user.memory["last"]


def test_a_local_step_of_ones_own_is_charged_for_its_samples_and_resumes(digits, tmp_path):
    options = {"users": 3, "optimizer": Remembering(), "budget": fl.Budget(rounds=6)}
    options["computation"] = fl.Computation(cycles=1e3, frequency=1e9)
    whole = fl.train(digits, **options)
    assert whole.latency == pytest.approx(6 * 20 * 1e-6)
    assert whole.history[0].steps.tolist() == [2, 2, 2]

    def halfway(latest):
        if latest.number == 3:
            raise KeyboardInterrupt

    with pytest.raises(fl.Interrupted):
        fl.train(digits, checkpoint=tmp_path / "run.npz", on_round=halfway, **options)
    seen = []
    resumed = fl.train(digits, checkpoint=tmp_path / "run.npz", on_round=seen.append, **options)
    assert len(seen) < 6
    assert np.array_equal(resumed.weights, whole.weights)


def test_a_local_step_that_returns_nothing_is_refused(digits):
    class Forgetful:
        def update(self, user, weights):
            weights -= user.gradient(weights)

    with pytest.raises(ValueError, match="must return the change of 650 weights"):
        fl.train(digits, optimizer=Forgetful())


@pytest.mark.parametrize("options", [{"momentum": 1}, {"proximal": -1}, {"steps": 0}, {"batch": 2.5}])
def test_senseless_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fl.SGD(**options)
