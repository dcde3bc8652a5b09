"""The generalized Dinkelbach method for max-min energy efficiency, with SQP for each inner problem."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from powerctl.backend import Limits
from powerctl.engines.forms import Algebra, SmoothProgram, Terms
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.reference.models import nats
from problems import MaxMinEfficiency
from problems.checks import Vector

_MAX_ROUNDS = 50
# SLSQP gets lost where a surplus is flat, so one round may move each log power by this much at most.
_REACH = 3.0


def max_min_efficiency(problem: MaxMinEfficiency, limits: Limits) -> Vector:
    network, engine = problem.normalized, ScipyEngine("scipy", limits.seconds)

    def drain(fractions: Any) -> Any:
        return network.max_power * fractions + problem.circuit_power

    def efficiencies(fractions: Vector) -> Vector:
        return np.asarray(np.log1p(network.sinr(fractions)) / drain(fractions))

    def model(level: float, unit: Vector, x: Any, algebra: Algebra) -> Terms:
        """Maximize the least surplus of rate over `level` times power."""
        fractions = algebra.exp(x[..., :-1])
        surplus = nats(network, fractions, algebra) - level * drain(fractions)
        return Terms(-x[..., -1:], [x[..., -1:] - surplus / unit])

    best = np.ones(network.users)
    with suppress(TimeoutError):
        for _ in range(_MAX_ROUNDS):
            level, typical = efficiencies(best).min(), np.median(efficiencies(best))
            # Counting each surplus in the user's last power makes the convergence superlinear. The first
            # level can be a thousandth of the last, so the typical user sets the scale.
            inner = partial(model, level, typical * drain(best))
            start = np.append(np.log(best), 0.0)
            lower, upper = start - _REACH, np.minimum(start + _REACH, 0)
            lower[-1], upper[-1] = -math.inf, math.inf
            x = engine(SmoothProgram(inner, start, lower, upper))
            if efficiencies(np.exp(x[:-1])).min() <= level * (1 + 1e-10):
                break
            best = np.exp(x[:-1])
    return network.powers(best)
