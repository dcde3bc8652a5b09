"""Weighted sum rate, which is not convex: the best of several local optima."""

import math

import numpy as np

from powerctl.compiled import kernel, passed, stop_time
from powerctl.native.linear_algebra import copy, multiply, multiply_transposed
from problems.checks import Matrix, Vector

# Plain WMMSE picks the basin; longer strides then finish what it would take a million sweeps to.
_PLAIN_SWEEPS = 2000
_MAX_SWEEPS = 4000


@kernel
def _total(coupling: Matrix, noise: Vector, weights: Vector, fractions: Vector, heard: Vector) -> float:
    """The weighted sum of nats. Leaves each user's interference and noise in `heard`."""
    multiply(coupling, fractions, heard)
    total = 0.0
    for user in range(len(noise)):
        heard[user] += noise[user]
        total += weights[user] * math.log1p(fractions[user] / heard[user])
    return total


@kernel
def _climb(
    coupling: Matrix, noise: Vector, weights: Vector, plain_sweeps: int, stop: float, fractions: Vector
) -> float:
    """WMMSE from `fractions`, in place. Returns the weighted sum."""
    users = len(noise)
    heard, price, harm, trial = np.empty(users), np.empty(users), np.empty(users), np.empty(users)
    value, stride = _total(coupling, noise, weights, fractions, heard), 1.0
    for sweep in range(_MAX_SWEEPS):
        if passed(stop):
            break
        for user in range(users):
            price[user] = weights[user] * fractions[user] / (heard[user] * (fractions[user] + heard[user]))
        multiply_transposed(coupling, price, harm)
        for user in range(users):
            growth = (weights[user] / (heard[user] * (price[user] + harm[user]))) ** 2
            moved = fractions[user] * (growth if stride == 1 else growth**stride)
            trial[user] = min(moved, 1.0) if moved > 0 else 0.0
        reached = _total(coupling, noise, weights, trial, heard)
        if reached > value:
            value = reached
            copy(trial, fractions)
            stride *= 2 if sweep >= plain_sweeps else 1
        elif stride == 1:
            break
        else:
            stride = max(stride / 16, 1.0)
            _total(coupling, noise, weights, fractions, heard)
    # Powers that small change nothing. They are cut only now, because later sweeps can revive a user.
    for user in range(users):
        if fractions[user] < 1e-150:
            fractions[user] = 0.0
    return value


@kernel
def best_sum_rate(coupling: Matrix, noise: Vector, weights: Vector, seconds: float) -> Vector:
    """The best of WMMSE from full power and of each user alone."""
    users, stop = len(noise), stop_time(seconds)
    best = np.ones(users)
    value = _climb(coupling, noise, weights, _PLAIN_SWEEPS, stop, best)
    strongest, alone = 0, 0.0
    for user in range(users):
        own = weights[user] * math.log1p(1 / (coupling[user, user] + noise[user]))
        if own > alone:
            strongest, alone = user, own
    # WMMSE never wakes a silent user, so the others start from a whisper as well as from silence.
    for whisper in (0.0, 1e-6):
        trial = np.empty(users)
        for user in range(users):
            trial[user] = 1.0 if user == strongest else whisper
        reached = _climb(coupling, noise, weights, 0, stop, trial)
        if reached > value:
            value, best = reached, trial
    return best
