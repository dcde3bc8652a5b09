import numpy as np
import pytest
from scipy import linalg, stats

from fl_core.schemes import mean_field
from fl_core.schemes.mean_field import FIRST_VALUE, UNITS, Air


def riccati(air):
    """The optimal value without the flocking cost, from control theory."""
    dynamics = np.kron([[0, 1], [0, -0.1]], np.eye(2))
    control = np.kron([[0], [1]], np.eye(2))
    push = 0.1 * control @ air.wind
    quadratic = linalg.solve_continuous_are(dynamics, control, np.diag([0.001, 0.001, 0.1, 0.1]), np.eye(2))
    closed = dynamics - control @ control.T @ quadratic
    linear = np.linalg.solve(closed.T, -2 * quadratic @ push)
    cost = linear @ push - (linear[2:] ** 2).sum() / 4 + air.gusts**2 * np.trace(quadratic[2:, 2:])
    return mean_field.value_weights(quadratic, linear, cost)


@pytest.mark.parametrize("air", [Air(), Air((3, 0.5), gusts=0.5)])
def test_the_riccati_solution_solves_the_hjb_equation_everywhere(air):
    states = UNITS * np.random.default_rng(0).normal(size=(200, 4))
    assert np.abs(air.residual(np.tile(riccati(air), (200, 1)), states, 0.0)[0]).max() < 1e-11
    assert np.abs(air.residual(np.tile(FIRST_VALUE, (200, 1)), states, 0.0)[0]).mean() > 1


def test_learning_at_scattered_states_finds_the_riccati_solution():
    air, weights = Air(), FIRST_VALUE[None]
    for state in UNITS * np.random.default_rng(0).normal(size=(6000, 1, 4)):
        weights = air.learn(weights, state, 0.0, rate=0.5)
    assert np.linalg.norm(weights - riccati(air)) < 0.01 * np.linalg.norm(riccati(air))


def test_the_first_policy_is_the_stated_one():
    action = mean_field.accelerations(FIRST_VALUE[None], np.array([[100.0, 50, -2, 3]]))
    assert action[0] == pytest.approx([-0.02 * 100 + 0.2 * 2, -0.02 * 50 - 0.2 * 3])


def test_the_flocking_cost_by_hand():
    states = np.array([[0.0, 0, 0, 0], [3, 0, 0, 2]])
    assert mean_field.flocking_cost(states, states) == pytest.approx([4 / 10 / 2] * 2)


def test_the_eight_points_have_the_gaussians_mean_and_covariance():
    rng = np.random.default_rng(0)
    means, roots = rng.normal(size=(3, 4)), rng.normal(size=(3, 4, 4))
    roots[0, :, 1:] = 0  # singular, as for a swarm at rest
    covariances = roots @ roots.mT
    points = mean_field.sigma_points(means, covariances.astype(np.float32).astype(float))
    assert points.shape == (3, 8, 4)
    assert points.mean(axis=1) == pytest.approx(means)
    assert np.array([np.cov(own.T, bias=True) for own in points]) == pytest.approx(covariances, abs=2e-5)


def test_the_forecast_is_the_density_of_a_simulated_swarm():
    air, rng = Air(gusts=0.5), np.random.default_rng(0)
    weights = np.tile(riccati(air), (20_000, 1))
    means, covariances = np.array([[150.0, 100, 0, 0]]), np.diag([4.0, 4, 0, 0])[None]
    states = rng.multivariate_normal(means[0], covariances[0], 20_000)
    for _ in range(100):
        states = air.move(states, mean_field.accelerations(weights, states), rng)
        means, covariances = air.forecast(weights[:1], means, covariances)
    assert means[0] == pytest.approx(states.mean(axis=0), abs=0.1)
    assert np.linalg.norm(covariances[0] - np.cov(states.T)) < 0.03 * np.linalg.norm(covariances[0])

    # It integrates to one, on a grid that is laid over the simulated swarm and not over the forecast.
    axes = np.linspace(*(states.mean(axis=0) + np.outer([-6, 6], states.std(axis=0))), 21, axis=1)
    density = stats.multivariate_normal(means[0], covariances[0]).pdf(np.stack(np.meshgrid(*axes), axis=-1))
    assert density.sum() * np.prod(axes[:, 1] - axes[:, 0]) == pytest.approx(1, abs=1e-4)
