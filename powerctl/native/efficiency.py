"""Max-min energy efficiency: bisection on the level, with Newton's method for each level's least powers.

Each user's log inefficiency is convex in log power and rises with everyone else's. Newton's method from
below therefore never passes the least powers that reach a level. So if it crosses a power limit, or its
matrix stops being an M-matrix, the tangent plane proves that the level is out of reach.
"""

import math

import numpy as np

from powerctl.compiled import kernel, passed, stop_time
from powerctl.native.linear_algebra import copy, factor, multiply, substitute
from problems.checks import Matrix, Vector


@kernel
def _worst(coupling: Matrix, noise: Vector, drain: Matrix, fractions: Vector, heard: Vector) -> float:
    """The least efficiency, in nats per hertz and joule. Leaves each user's interference in `heard`."""
    multiply(coupling, fractions, heard)
    worst = math.inf
    for user in range(len(noise)):
        heard[user] += noise[user]
        watts = drain[0, user] * fractions[user] + drain[1, user]
        worst = min(worst, math.log1p(fractions[user] / heard[user]) / watts)
    return worst


@kernel
def _reach(
    coupling: Matrix, noise: Vector, drain: Matrix, level: float, factors: Matrix, fractions: Vector
) -> float:
    """Raise `fractions` to the least powers for `level`. Returns their efficiency, or 0 if there are none."""
    users = len(noise)
    heard, diagonal, shortfall = np.empty(users), np.empty(users), np.empty(users)
    for user in range(users):
        fractions[user] = max(fractions[user], noise[user] * math.expm1(level * drain[1, user]))
    worst = 0.0
    for _ in range(100):
        for user in range(users):
            if not fractions[user] <= 1:
                return 0.0
        worst = _worst(coupling, noise, drain, fractions, heard)
        if worst >= level * (1 - 1e-13):
            break
        # Row j of the Jacobian, times heard_j / elasticity_j, acting on the change in power.
        for user in range(users):
            sinr, sent = fractions[user] / heard[user], drain[0, user] * fractions[user]
            nats, watts = math.log1p(sinr), sent + drain[1, user]
            inelasticity = (1 + sinr) * nats / sinr
            diagonal[user] = (1 - inelasticity * sent / watts) / sinr
            shortfall[user] = heard[user] * inelasticity * max(math.log(level * watts / nats), 0.0)
        if not factor(diagonal, coupling, factors):
            return 0.0
        substitute(factors, shortfall)
        for user in range(users):
            fractions[user] *= math.exp(shortfall[user] / fractions[user])
    return worst


@kernel
def best_efficiency(
    coupling: Matrix, noise: Vector, max_power: Vector, circuit_power: Vector, gap: float, seconds: float
) -> tuple[Vector, float]:
    """Maximize the least ``log1p(sinr) / (power + circuit_power)``. Returns fractions and an upper bound."""
    users, stop = len(noise), stop_time(seconds)
    factors, drain = np.empty((users, users)), np.empty((2, users))
    best, below, trial = np.empty(users), np.empty(users), np.empty(users)
    copy(max_power, drain[0])
    copy(circuit_power, drain[1])
    high = math.inf
    for user in range(users):
        best[user], below[user] = 1.0, 0.0
        high = min(high, math.log1p(1 / noise[user]) / circuit_power[user])
    low = _worst(coupling, noise, drain, best, trial)
    for _ in range(100):
        if high - low <= gap * low or passed(stop):
            break
        level = math.sqrt(low * high)
        copy(below, trial)
        reached = _reach(coupling, noise, drain, level, factors, trial)
        if reached == 0:
            high = level
        elif reached > low:
            low = reached
            copy(trial, below)
            copy(trial, best)
    return best, high
