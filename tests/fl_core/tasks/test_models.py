import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression

import fl_core as fl
from fl_core.tasks.layers import Layers


@pytest.mark.parametrize("model", [fl.Logistic(0.1), fl.MLP(3), fl.MLP((3, 4))], ids=repr)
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


@pytest.mark.parametrize("targets", [(), (3,)])
@pytest.mark.parametrize("model", [fl.Logistic(regression=True), fl.MLP((3, 4), regression=True)], ids=repr)
def test_the_gradient_of_a_regression_is_the_slope_of_its_loss(model, targets):
    rng = np.random.default_rng(0)
    batch = rng.normal(size=(9, 2)), rng.normal(size=(9, *targets))
    weights = rng.normal(size=model.layers(fl.Dataset(*batch, *batch, task="regression")).size)
    assert model.gradient(weights, *batch) == pytest.approx(
        approx_fprime(weights, model.loss, 1e-7, *batch), rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize("model", [fl.Logistic(), fl.MLP((5, 4))], ids=repr)
def test_soft_labels_give_that_mix_of_the_hard_labels(model, digits):
    weights = np.random.default_rng(0).normal(0, 0.3, model.layers(digits).size)
    features, (one, other) = digits.features[:20], digits.labels[:40].reshape(2, 20)
    soft = 0.3 * np.eye(10)[one] + 0.7 * np.eye(10)[other]
    for measure in (model.loss, model.gradient):
        mixed = 0.3 * measure(weights, features, one) + 0.7 * measure(weights, features, other)
        assert measure(weights, features, soft) == pytest.approx(mixed)


def test_a_network_cut_in_two_has_the_gradient_of_the_whole():
    rng = np.random.default_rng(0)
    whole, lower, upper = Layers((3, 5, 4, 2)), Layers((3, 5), relu_last=True), Layers((5, 4, 2))
    weights, inputs, slope = whole.initial(rng), rng.normal(size=(6, 3)), rng.normal(size=(6, 2))
    below, above = np.split(weights, [lower.size])
    sent = lower.forward(below, inputs)
    above_gradient, at_cut = upper.backward(above, upper.forward(above, sent[-1]), slope)
    gradient = np.concatenate([lower.backward(below, sent, at_cut)[0], above_gradient])
    assert gradient == pytest.approx(
        approx_fprime(weights, lambda w: np.sum(slope * whole.forward(w, inputs)[-1])), abs=1e-5
    )
