"""The earliest deadline that the power limits and a mean-power budget allow.

Each step factors the system for the best deadline so far, and follows the frontier's tangent to the first
limit. That is Noda's inverse iteration: the powers stay positive, and the deadline falls quadratically.
"""

import math

import numpy as np

from powerctl.compiled import kernel, passed, stop_time
from powerctl.native.frontier import bracket, descent, head_starts, least_fractions, time_uploads
from powerctl.native.linear_algebra import copy, multiply
from problems.checks import Matrix, Vector

_SWEEPS = 5
# Past this many steps the tangent is a poor guide, and each step also halves the bracket.
_TRUSTED_STEPS = _SWEEPS + 6
_MAX_STEPS = 200


@kernel
def sweep(
    fractions: Vector, latency: Vector, head_start: Vector, max_power: Vector, slack: float, joules: float
) -> None:
    """Scale each power by its user's lateness, then all of them up to a power limit or to `joules`."""
    loudest, energy = 0.0, 0.0
    for user in range(len(fractions)):
        energy += max_power[user] * fractions[user] * latency[user]
        fractions[user] *= latency[user] / (slack + head_start[user])
        loudest = max(loudest, fractions[user])
    scale = max(loudest, min(energy / joules, 1e100) if joules > 0 else 0.0)
    for user in range(len(fractions)):
        fractions[user] /= scale


@kernel
def _advance(
    least: Vector,
    rise: Vector,
    compute_time: Vector,
    max_power: Vector,
    deadline: float,
    mean_power: float,
    compute_energy: float,
    room: float,
    fractions: Vector,
) -> None:
    """Move from `least` along `rise`, by at most `room`, to the first limit on power or mean power."""
    step, pinned = room, -1
    # The mean power over the round, and its derivative along the tangent.
    drawn, slope = compute_energy / deadline, compute_energy / deadline / deadline
    for user in range(len(least)):
        if 1 - least[user] < step * rise[user]:
            step, pinned = (1 - least[user]) / rise[user], user
        silent = compute_time[user] / deadline
        drawn += max_power[user] * least[user] * (1 - silent)
        slope += max_power[user] * (rise[user] * (1 - silent) - fractions[user] * silent / deadline)
    if slope > 0 and mean_power - drawn < step * slope:
        step, pinned = (mean_power - drawn) / slope, -1
    for user in range(len(least)):
        # Rounding can make the step slightly negative; the powers must stay positive.
        moved = max(least[user] + step * rise[user], 1e-3 * min(least[user], 1.0))
        fractions[user] = 1.0 if user == pinned else min(moved, 1.0)


@kernel
def _affordable(least: Vector, head_start: Vector, max_power: Vector, slack: float, joules: float) -> bool:
    for user in range(len(least)):
        if least[user] > 1:
            return False
        joules -= max_power[user] * least[user] * (slack + head_start[user])
    return joules >= 0


@kernel
def earliest_deadline(
    coupling: Matrix,
    noise: Vector,
    load: Vector,
    compute_time: Vector,
    max_power: Vector,
    shortest_round: float,
    mean_power: float,
    compute_energy: float,
    gap: float,
    seconds: float,
) -> tuple[Vector, float]:
    """Minimize ``max(round time, round energy / mean_power)``. Returns fractions and a lower bound."""
    users, stop = len(noise), stop_time(seconds)
    longest, head_start = head_starts(compute_time)
    factors, work, best = np.empty((users, users)), np.empty((5, users)), np.empty(users)
    fractions, latency, growth, least, rise = work[0], work[1], work[2], work[3], work[4]
    for user in range(users):
        fractions[user] = best[user] = 1.0
    floor = shortest_round - longest
    low, high, nudge = floor, math.inf, 0.0
    for step in range(_MAX_STEPS):
        multiply(coupling, fractions, latency)
        first, last, energy, loudest = time_uploads(fractions, noise, load, head_start, max_power, latency)
        proven, reached = bracket(first, last, (energy + compute_energy) / mean_power - longest, loudest)
        low, reached = max(low, proven), max(reached, floor)
        close = gap * (longest + reached)
        if reached < high + 1e-3 * close:
            high = min(high, reached)
            copy(fractions, best)
            # Users who finish early waste energy, even once the deadline is right.
            if reached - min(low, first) <= close:
                break
        if passed(stop):
            break
        if step < _SWEEPS:
            sweep(
                fractions,
                latency,
                head_start,
                max_power,
                high,
                mean_power * (longest + high) - compute_energy,
            )
            continue
        if step >= _TRUSTED_STEPS and high - low > 1e-3 * close:
            middle = math.sqrt(max(low, 1e-6 * high) * high)
            joules = mean_power * (longest + middle) - compute_energy
            solved = least_fractions(coupling, noise, load, head_start, middle, factors, growth, least)
            if solved and _affordable(least, head_start, max_power, middle, joules):
                high = middle
                copy(least, fractions)
                copy(least, best)
            else:
                low = middle
        slack = high * (1 + nudge)
        if not least_fractions(coupling, noise, load, head_start, slack, factors, growth, least):
            # The noise is lost in rounding, and the system is singular at a deadline known to be feasible.
            nudge = max(4 * nudge, 1e-15)
            continue
        # A second pass costs a fraction of the factorization, and saves one or two of them.
        for _ in range(2):
            descent(factors, growth, fractions, rise)
            deadline, room = longest + slack, slack - floor if floor > 0 else math.inf
            _advance(
                least, rise, compute_time, max_power, deadline, mean_power, compute_energy, room, fractions
            )
    return best, longest + low


@kernel
def earliest_deadlines(
    coupling: Matrix,
    noise: Matrix,
    load: Matrix,
    compute_time: Matrix,
    max_power: Matrix,
    numbers: Matrix,
) -> tuple[Matrix, Vector]:
    """`earliest_deadline` over a stack. Each row of `numbers` holds one problem's scalar arguments."""
    fractions, bounds = np.empty(noise.shape), np.empty(len(noise))
    for at, row in enumerate(numbers):
        best, bounds[at] = earliest_deadline(
            coupling[at], noise[at], load[at], compute_time[at], max_power[at],
            row[0], row[1], row[2], row[3], row[4],
        )  # fmt: skip
        copy(best, fractions[at])
    return fractions, bounds
