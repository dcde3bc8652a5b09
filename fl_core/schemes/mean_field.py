"""The two models that a UAV keeps: a value function (HJB) and a Gaussian picture of the swarm (FPK).

A state is a position and a velocity in the plane. Every array has one row per UAV.
"""

from dataclasses import dataclass

import numpy as np

from fl_core.arrays import FloatArray

STEP = 0.1  # seconds
DRAG = 0.1  # per second
STATE_COSTS = np.array([0.001, 0.001, 0.1, 0.1])
# The value function sees the state in these units, so that its features are all of about one size.
UNITS = np.array([100.0, 100.0, 10.0, 10.0])
UPPER = np.triu_indices(4)
_PRODUCTS = len(UPPER[0])
# The Hessian of each product z_i z_j.
_HESSIANS = np.eye(4)[UPPER[0], :, None] * np.eye(4)[UPPER[1], None, :]
_HESSIANS = (_HESSIANS + _HESSIANS.transpose(0, 2, 1)) / np.outer(UNITS, UNITS)
_VELOCITY = np.diag([0.0, 0.0, 1.0, 1.0])


def value_weights(quadratic: FloatArray, linear: FloatArray, mean_cost: float) -> FloatArray:
    """The 15 weights of the value ``s @ quadratic @ s + linear @ s``: 10 products, 4 entries, the cost."""
    products = (2 - np.eye(4)) * quadratic * np.outer(UNITS, UNITS)
    return np.concatenate([products[UPPER], linear * UNITS, [mean_cost]])


# A slow policy that reaches the origin. From zero weights no UAV does.
FIRST_VALUE = value_weights(
    np.asarray(np.kron([[0.006, 0.02], [0.02, 0.2]], np.eye(2)), float), np.zeros(4), 0.0
)


def state_cost(states: FloatArray) -> FloatArray:
    return np.asarray(states**2 @ STATE_COSTS)


def flocking_cost(states: FloatArray, others: FloatArray) -> FloatArray:
    """The mean over `others` of the squared relative speed, over one plus the squared distance.

    `others` is one set of states for all, or a set for each.
    """
    squares = (others - states[:, None]) ** 2
    return np.asarray(np.mean(squares[..., 2:].sum(axis=2) / (1 + squares[..., :2].sum(axis=2)), axis=1))


def _policy(weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The acceleration is minus half the value's gradient in the velocity, which is affine in the state."""
    hessians = np.tensordot(weights[:, :_PRODUCTS], _HESSIANS, axes=1)
    return -hessians[:, 2:] / 2, -(weights[:, _PRODUCTS:-1] / UNITS)[:, 2:] / 2


def accelerations(weights: FloatArray, states: FloatArray) -> FloatArray:
    gain, offset = _policy(weights)
    return np.asarray(np.matvec(gain, states) + offset)


@dataclass(frozen=True)
class Air:
    """A steady `wind` in m/s, and gusts that add the variance ``gusts**2`` to a velocity each second."""

    wind: tuple[float, float] = (1.0, -1.0)
    gusts: float = 0.1

    def drift(self, states: FloatArray, actions: FloatArray) -> FloatArray:
        velocities = states[:, 2:]
        return np.hstack([velocities, actions - DRAG * (velocities - self.wind)])

    def move(self, states: FloatArray, actions: FloatArray, rng: np.random.Generator) -> FloatArray:
        moved = states + STEP * self.drift(states, actions)
        moved[:, 2:] += self.gusts * np.sqrt(STEP) * rng.normal(size=actions.shape)
        return moved

    def residual(
        self, weights: FloatArray, states: FloatArray, flocking: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        """Each UAV's residual in the HJB equation, and its slope in the weights at a fixed action."""
        actions = accelerations(weights, states)
        drift = self.drift(states, actions)
        products = np.einsum("pij,ni,nj->np", _HESSIANS, states, drift)
        diffusion = self.gusts**2 / 2 * (_HESSIANS * _VELOCITY).sum(axis=(1, 2))
        slopes = np.hstack([products + diffusion, drift / UNITS, -np.ones((len(states), 1))])
        cost = state_cost(states) + (actions**2).sum(axis=1) + flocking
        return np.vecdot(slopes, weights) + cost, slopes

    def learn(
        self, weights: FloatArray, states: FloatArray, flocking: FloatArray | float, rate: float
    ) -> FloatArray:
        """A normalized step, which removes about the share `rate` of the residual at these states."""
        residual, slopes = self.residual(weights, states, flocking)
        return np.asarray(weights - (rate * residual / np.vecdot(slopes, slopes))[:, None] * slopes)

    def forecast(
        self, weights: FloatArray, means: FloatArray, covariances: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each UAV's Gaussian a step later, if the whole swarm flew that UAV's policy."""
        gain, _ = _policy(weights)
        transition = np.tile(np.eye(4) + STEP * (np.eye(4, k=2) - DRAG * _VELOCITY), (len(gain), 1, 1))
        transition[:, 2:] += STEP * gain
        return (
            means + STEP * self.drift(means, accelerations(weights, means)),
            transition @ covariances @ transition.mT + STEP * self.gusts**2 * _VELOCITY,
        )


def sigma_points(means: FloatArray, covariances: FloatArray) -> FloatArray:
    """Eight states for each Gaussian, which have its mean and covariance."""
    # A swarm at rest has a singular covariance. The second term covers its rounding to float32.
    jitter = 1e-9 * np.eye(4) + 1e-6 * covariances * np.eye(4)
    spokes = 2 * np.linalg.cholesky(covariances + jitter).mT
    return np.asarray(means[:, None] + np.concatenate([spokes, -spokes], axis=1))
