"""The generalized Dinkelbach method for max-min energy efficiency, with SQP for each inner problem."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from powerctl.backend import Limits
from powerctl.engines.forms import Algebra, Terms
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.formulations import smooth
from problems import MaxMinEfficiency
from problems.checks import Vector

_MAX_ROUNDS = 50


def max_min_efficiency(problem: MaxMinEfficiency, limits: Limits) -> Vector:
    network, engine = problem.normalized, ScipyEngine("scipy", limits.seconds)

    def drain(fractions: Any) -> Any:
        return network.max_power * fractions + problem.circuit_power

    def efficiency(fractions: Vector) -> float:
        return float((np.log1p(network.sinr(fractions)) / drain(fractions)).min())

    def model(level: float, unit: Vector, x: Any, algebra: Algebra) -> Terms:
        """Maximize the least surplus of rate over `level` times power."""
        fractions = algebra.exp(x[..., :-1])
        surplus = smooth.nats(network, fractions, algebra) - level * drain(fractions)
        return Terms(-x[..., -1:], [x[..., -1:] - surplus / unit])

    best = np.ones(network.users)
    with suppress(TimeoutError):
        for _ in range(_MAX_ROUNDS):
            level = efficiency(best)
            # Counting each surplus in the user's last power makes the convergence superlinear.
            inner = partial(model, level, level * drain(best))
            x = engine(smooth.program(network, inner, level * problem.circuit_power, best, (0.0, -math.inf)))
            if efficiency(np.exp(x[:-1])) <= level * (1 + 1e-10):
                break
            best = np.exp(x[:-1])
    return network.powers(best)
