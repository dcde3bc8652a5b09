"""The earliest deadline that the power limits and the budgets allow.

Each step factors the system for the best deadline so far, and follows the frontier's tangent to the first
limit. That is Noda's inverse iteration: the powers stay positive, and the deadline falls quadratically.
"""

import math

import numpy as np

from powerctl.compiled import inner_kernel, kernel, passed, stop_time
from powerctl.native.frontier import (
    RoundData,
    descent,
    head_starts,
    least_fractions,
    loudness,
    spread,
    survey,
)
from powerctl.native.linear_algebra import copy, multiply
from problems.checks import Matrix, Vector

_SWEEPS = 5
_PASSES = 4
# Past this many steps the tangent is a poor guide, and each step also halves the bracket.
_TRUSTED_STEPS = _SWEEPS + 6
_MAX_STEPS = 200
# Relative differences under this may be noise.
_ROUNDING = 1e-13


@inner_kernel
def sweep(data: RoundData, fractions: Vector, latency: Vector, slack: float) -> None:
    """Scale each power by its user's lateness, then all of them up to a power limit or to a budget."""
    deadline, energy, overspent = data.longest + slack, 0.0, 0.0
    for user in range(len(fractions)):
        joules = data.max_power[user] * fractions[user] * latency[user]
        energy += joules
        if data.batteries.shape[1]:
            overspent = max(
                overspent, _excess(joules, data.batteries[0, user] * deadline - data.batteries[1, user])
            )
        fractions[user] *= latency[user] / (slack + data.head_start[user])
    overspent = max(overspent, _excess(energy, data.mean_power * deadline - data.compute_energy))
    scale = max(loudness(data.shared_limits, fractions), overspent)
    for user in range(len(fractions)):
        fractions[user] /= scale


@inner_kernel
def _excess(joules: float, allowed: float) -> float:
    return min(joules / allowed, 1e100) if allowed > 0 else 0.0


@inner_kernel
def _advance(data: RoundData, least: Vector, rise: Vector, slack: float, fractions: Vector) -> None:
    """Move from `least` along `rise` to the first limit: on a power, a mean power or the slack."""
    deadline, batteries = data.longest + slack, data.batteries
    step, pinned, per_second = slack - data.floor if data.floor > 0 else math.inf, -1, 1 / deadline
    # The mean power over the round, and its derivative along the tangent.
    drawn, slope = data.compute_energy * per_second, data.compute_energy * per_second * per_second
    for user in range(len(least)):
        if 1 - least[user] < step * rise[user]:
            step, pinned = (1 - least[user]) / rise[user], user
        sending = (slack + data.head_start[user]) * per_second
        watts = data.max_power[user] * least[user] * sending
        growth = data.max_power[user] * (rise[user] * sending - fractions[user] * (1 - sending) * per_second)
        drawn, slope = drawn + watts, slope + growth
        if batteries.shape[1]:
            computing = batteries[1, user] * per_second
            room, growth = batteries[0, user] - watts - computing, growth + computing * per_second
            if growth > 0 and room < step * growth:
                step, pinned = room / growth, -1
    if slope > 0 and data.mean_power - drawn < step * slope:
        step, pinned = (data.mean_power - drawn) / slope, -1
    for row in range(len(data.shared_limits)):
        room, growth = 1.0, 0.0
        for user in range(len(least)):
            room -= data.shared_limits[row, user] * least[user]
            growth += data.shared_limits[row, user] * rise[user]
        if room < step * growth:
            step, pinned = room / growth, -1
    for user in range(len(least)):
        # Rounding can make the step slightly negative; the powers must stay positive.
        moved = max(least[user] + step * rise[user], 1e-3 * min(least[user], 1.0))
        fractions[user] = 1.0 if user == pinned else min(moved, 1.0)
    if len(data.shared_limits):
        _within_limits(data, fractions)


@inner_kernel
def _within_limits(data: RoundData, fractions: Vector) -> None:
    scale = max(loudness(data.shared_limits, fractions), 1.0)
    for user in range(len(fractions)):
        fractions[user] /= scale


@kernel
def _affordable(data: RoundData, least: Vector, slack: float) -> bool:
    deadline, energy = data.longest + slack, data.compute_energy
    for user in range(len(least)):
        joules = data.max_power[user] * least[user] * (slack + data.head_start[user])
        energy += joules
        if data.batteries.shape[1] and joules + data.batteries[1, user] > data.batteries[0, user] * deadline:
            return False
    return energy <= data.mean_power * deadline and loudness(data.shared_limits, least) <= 1


@kernel
def search_deadline(coupling: Matrix, data: RoundData, gap: float, stop: float) -> Vector:
    users = len(coupling)
    factors, work, best = np.empty((users, users)), np.empty((5, users)), np.empty(users)
    fractions, latency, growth, least, rise = work[0], work[1], work[2], work[3], work[4]
    for user in range(users):
        fractions[user] = best[user] = 1.0
    _within_limits(data, fractions)
    low, high, nudge, apart = data.floor, math.inf, 0.0, math.inf
    for step in range(_MAX_STEPS):
        multiply(coupling, fractions, latency)
        seen = survey(data, fractions, latency)
        reached, before, apart = max(seen.last, seen.paid, data.floor), apart, spread(data, seen)
        done = apart <= gap or before <= apart <= _ROUNDING
        # To end before the first user does, everyone needs more power, and so more energy.
        low = max(low, seen.first if seen.loudest >= 1 else min(seen.first, seen.paid))
        if done or reached <= high + _ROUNDING * (data.longest + high):
            high = min(high, reached)
            copy(fractions, best)
        if done or passed(stop):
            break
        if step < _SWEEPS:
            sweep(data, fractions, latency, high)
            continue
        if step >= _TRUSTED_STEPS and high - low > 1e-3 * gap * high:
            middle = math.sqrt(max(low, 1e-6 * high) * high)
            if least_fractions(coupling, data, middle, factors, growth, least) and _affordable(
                data, least, middle
            ):
                high = middle
                copy(least, fractions)
                copy(least, best)
            else:
                low = middle
            if passed(stop):
                break
        slack = high * (1 + nudge)
        if not least_fractions(coupling, data, slack, factors, growth, least):
            # The noise is lost in rounding, and the system is singular at a deadline known to be feasible.
            nudge = max(4 * nudge, 1e-15)
            continue
        # A further pass costs a fraction of the factorization, and saves some of them.
        for _ in range(_PASSES):
            descent(factors, growth, fractions, latency, rise)
            _advance(data, least, rise, slack, fractions)
    return best


@kernel
def earliest_deadline(
    coupling: Matrix,
    noise: Vector,
    load: Vector,
    compute_time: Vector,
    max_power: Vector,
    shared_limits: Matrix,
    batteries: Matrix,
    shortest_round: float,
    mean_power: float,
    compute_energy: float,
    gap: float,
    seconds: float,
) -> Vector:
    """The fractions with the least ``max(round time, each budget's energy / its mean power)``."""
    longest, head_start = head_starts(compute_time)
    floor = shortest_round - longest
    data = RoundData(
        noise,
        load,
        longest,
        head_start,
        floor,
        max_power,
        shared_limits,
        mean_power,
        compute_energy,
        batteries,
    )
    return search_deadline(coupling, data, gap, stop_time(seconds))
