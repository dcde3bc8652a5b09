"""Coordinate descent, and Brent's method around it: Approaches 1 and 2 of Mahmoudi (2025)."""

import math
import time

import numpy as np
from scipy.optimize import brentq

from powerctl.backend import Limits
from powerctl.searches.weight_search import search_weight
from problems import BalancedWeight, WeightedEnergyLatency
from problems.checks import Vector

_MAX_SWEEPS = 2000
_QUIETEST = math.log(1e-40)


def _best_power(problem: WeightedEnergyLatency, fractions: Vector, user: int) -> float:
    """The user's power at which the partial derivative is zero (eq. 5.36), or its limit."""
    network = problem.normalized
    trial, harm = fractions.copy(), network.coupling[:, user]
    trial[user] = 0
    others, price = network.coupling @ trial + network.noise, problem.energy_weight * network.max_power

    def slope(log_power: float) -> float:
        own = trial[user] = math.exp(log_power)
        heard = others + own * harm
        nats = np.log1p(trial / heard)
        latency = network.load / nats
        pull = (price * trial + problem.latency_weight) * latency * trial / ((heard + trial) * nats)
        return float(own * (price[user] * latency[user] + pull @ (harm / heard)) - pull[user])

    if slope(0.0) <= 0:
        return 1.0
    low = math.log(fractions[user]) - 0.5
    while slope(low) > 0 and low > _QUIETEST:
        low -= 2
    return math.exp(brentq(slope, low, 0.0, xtol=1e-10))


def _descend(problem: WeightedEnergyLatency, fractions: Vector, stop: float) -> Vector:
    for _ in range(_MAX_SWEEPS):
        before = fractions.copy()
        for user in range(len(fractions)):
            if time.perf_counter() > stop:
                return problem.normalized.powers(fractions)
            fractions[user] = _best_power(problem, fractions, user)
        if np.abs(fractions / before - 1).max() < 1e-7:
            break
    return problem.normalized.powers(fractions)


def weighted_energy_latency(problem: WeightedEnergyLatency, limits: Limits) -> Vector:
    return _descend(problem, np.ones(problem.normalized.users), time.perf_counter() + limits.seconds)


def balanced_weight(problem: BalancedWeight, limits: Limits) -> tuple[Vector, float]:
    fractions, stop = np.ones(problem.normalized.users), time.perf_counter() + limits.seconds

    def inner(theta: float) -> Vector:
        # Each weight starts from the last one's powers.
        powers = _descend(problem.weighted(theta), fractions, stop)
        if time.perf_counter() > stop:
            raise TimeoutError("the time limit passed before any weight was solved")
        return powers

    return search_weight(problem, inner)
