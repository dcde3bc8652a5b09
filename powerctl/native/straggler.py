"""The best point on the frontier for a weighted sum of energy and round time.

The frontier's energy is convex in the deadline, so the search brackets the slope's change of sign, and
the tangents at the bracket's ends bound the optimum from below.
"""

import math
from typing import TypeAlias

import numpy as np

from powerctl.compiled import kernel, passed, stop_time
from powerctl.native.deadline import earliest_deadline
from powerctl.native.frontier import descent, head_starts, least_fractions, time_uploads
from powerctl.native.linear_algebra import copy, multiply
from problems.checks import Matrix, Vector

#: A deadline, with the objective's value and slope there.
Tangent: TypeAlias = tuple[float, float, float]

_MAX_STEPS = 200


@kernel
def tangent_bound(left: Tangent, right: Tangent, low: float, high: float) -> float:
    """The least value, from `low` to `high`, of a convex function with these falling and rising tangents.

    A tangent that isn't known yet has the value -inf and the slope 0.
    """
    crossing = low if left[1] == -math.inf else high
    if left[1] > -math.inf and right[1] > -math.inf:
        crossing = left[0] + (left[1] - right[1] + right[2] * (right[0] - left[0])) / (right[2] - left[2])
    at = min(max(crossing, low), high)
    falling, rising = left[1] + left[2] * (at - left[0]), right[1] + right[2] * (at - right[0])
    # Where they cross, rounding in a steep tangent must not lift the bound.
    return min(falling, rising) if low < at < high else max(falling, rising)


@kernel
def best_trade_off(
    coupling: Matrix,
    noise: Vector,
    load: Vector,
    compute_time: Vector,
    max_power: Vector,
    shortest_round: float,
    energy_weight: float,
    latency_weight: float,
    gap: float,
    seconds: float,
) -> tuple[Vector, float]:
    """Minimize ``energy_weight * energy + latency_weight * round time``. Returns fractions and a bound."""
    users, stop = len(noise), stop_time(seconds)
    # Energy can be steep at the earliest deadline, so that one is found more tightly.
    best, earliest = earliest_deadline(
        coupling, noise, load, compute_time, max_power, shortest_round, math.inf, 0.0, 1e-3 * gap, seconds
    )
    bound = latency_weight * earliest
    if energy_weight == 0:
        return best, bound
    longest, head_start = head_starts(compute_time)
    factors, work = np.empty((users, users)), np.empty((4, users))
    latency, growth, least, rise = work[0], work[1], work[2], work[3]
    multiply(coupling, best, latency)
    _, last, energy, _ = time_uploads(best, noise, load, head_start, max_power, latency)
    slack = max(last, shortest_round - longest)
    best_value = energy_weight * energy + latency_weight * (longest + slack)
    low, high = earliest - longest, slack + energy_weight * energy / latency_weight
    left = right = (0.0, -math.inf, 0.0)
    for step in range(_MAX_STEPS):
        if passed(stop):
            break
        if least_fractions(coupling, noise, load, head_start, slack, factors, growth, least):
            descent(factors, growth, least, rise)
            value, slope = latency_weight * (longest + slack), latency_weight
            for user in range(users):
                price, upload = energy_weight * max_power[user], slack + head_start[user]
                value += price * least[user] * upload
                slope += price * (least[user] - rise[user] * upload)
            if value < best_value * (1 + 1e-15):
                best_value = value
                copy(least, best)
            if slope < 0:
                low, left = slack, (slack, value, slope)
            else:
                high, right = slack, (slack, value, slope)
            bound = max(bound, tangent_bound(left, right, low, high))
        else:
            low = slack
        # The objective is flat at its minimum, so a tighter gap is what makes the powers accurate.
        if best_value - bound <= 1e-3 * gap * best_value or high - low <= 4e-16 * high:
            break
        slack = math.sqrt(max(low, 1e-6 * high) * high)
        # The secant alone stalls at one end, so it takes turns with bisection.
        if step % 2 and left[1] > -math.inf and right[1] > -math.inf:
            slack = low + (high - low) * left[2] / (left[2] - right[2])
    for user in range(users):
        best[user] = min(best[user], 1.0)
    return best, bound


@kernel
def best_trade_offs(
    coupling: Matrix, noise: Matrix, load: Matrix, compute_time: Matrix, max_power: Matrix, numbers: Matrix
) -> tuple[Matrix, Vector]:
    """`best_trade_off` over a stack."""
    fractions, bounds = np.empty(noise.shape), np.empty(len(noise))
    for at, row in enumerate(numbers):
        best, bounds[at] = best_trade_off(
            coupling[at], noise[at], load[at], compute_time[at], max_power[at],
            row[0], row[1], row[2], row[3], row[4],
        )  # fmt: skip
        copy(best, fractions[at])
    return fractions, bounds
