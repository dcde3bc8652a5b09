import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression

import fl_core as fl
from fl_core.tasks.local import User


@pytest.mark.parametrize("model", [fl.Logistic(0.1), fl.MLP(3)], ids=repr)
def test_the_gradient_is_the_slope_of_the_loss(model, digits):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.3, len(model.initial(digits, rng)))
    batch = digits.features[:20], digits.labels[:20]
    assert model.gradient(weights, *batch) == pytest.approx(
        approx_fprime(weights, model.loss, 1e-7, *batch), abs=1e-5
    )


def test_federated_descent_reaches_scikit_learns_optimum(digits):
    run = fl.train(
        digits, users=2, model=fl.Logistic(0.1), optimizer=fl.GradientDescent(), budget=fl.Budget(rounds=200)
    )
    with_bias = np.c_[digits.features, np.ones(len(digits.labels))]
    peer = LogisticRegression(C=10 / len(with_bias), fit_intercept=False, tol=1e-10).fit(
        with_bias, digits.labels
    )
    assert run.weights == pytest.approx(peer.coef_.T.ravel(), abs=1e-4)
    assert run.accuracy == peer.score(np.c_[digits.test_features, np.ones(359)], digits.test_labels)


@pytest.mark.parametrize("model", [fl.Logistic(), fl.MLP()], ids=repr)
@pytest.mark.parametrize("scale", [1, 255])
def test_the_default_step_suits_features_of_any_scale(model, scale, digits):
    data = fl.Dataset(
        digits.features * scale, digits.labels, digits.test_features * scale, digits.test_labels
    )
    assert fl.train(data, users=4, model=model).accuracy > 0.9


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
