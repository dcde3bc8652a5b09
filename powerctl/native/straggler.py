"""The best point on the frontier for a weighted sum of energy and round time.

The frontier's energy is convex in the deadline, so the search brackets the slope's change of sign.
"""

import math

import numpy as np

from powerctl.compiled import kernel, passed, stop_time
from powerctl.native.deadline import search_deadline
from powerctl.native.frontier import RoundData, descent, head_starts, least_fractions, survey
from powerctl.native.linear_algebra import copy, multiply
from problems.checks import Matrix, Vector
from problems.language.form import EDGE

_MAX_STEPS = 200


@kernel
def best_trade_off(
    coupling: Matrix,
    noise: Vector,
    load: Vector,
    compute_time: Vector,
    max_power: Vector,
    shared_limits: Matrix,
    batteries: Matrix,
    shortest_round: float,
    energy_weight: float,
    latency_weight: float,
    gap: float,
    seconds: float,
) -> Vector:
    """The fractions with the least ``energy_weight * energy + latency_weight * round time``."""
    users, stop = len(noise), stop_time(seconds)
    longest, head_start = head_starts(compute_time)
    floor = shortest_round - longest
    data = RoundData(
        noise, load, longest, head_start, floor, max_power, shared_limits, math.inf, 0.0, batteries
    )
    # Energy can be steep at the earliest deadline, so that one is found more tightly.
    best = search_deadline(coupling, data, 1e-3 * gap, stop)
    if energy_weight == 0:
        return best
    factors, work = np.empty((users, users)), np.empty((4, users))
    latency, growth, least, rise = work[0], work[1], work[2], work[3]
    multiply(coupling, best, latency)
    seen = survey(data, best, latency)
    slack = low = max(seen.last, floor)
    best_value = energy_weight * seen.energy + latency_weight * (longest + slack)
    high, before, surplus_before = slack + energy_weight * seen.energy / latency_weight, 0.0, 0.0
    for step in range(_MAX_STEPS):
        if passed(stop):
            break
        guess = 0.0
        if least_fractions(coupling, data, slack, factors, growth, least):
            descent(factors, growth, least, latency, rise)
            # The objective, the energy's price of one second less, and the fastest relative rise of a power.
            value, saving, steepest = latency_weight * (longest + slack), 0.0, 0.0
            for user in range(users):
                price, upload = energy_weight * max_power[user], slack + head_start[user]
                value += price * least[user] * upload
                saving += price * (rise[user] * upload - least[user])
                steepest = max(steepest, rise[user] / least[user])
            if step == 0 and saving <= latency_weight:
                break
            # The tangent certificate pays for the slope in log power, over the whole box.
            flat = abs(saving - latency_weight) / steepest * EDGE <= gap * value
            if step and (flat or value < best_value * (1 + 1e-14)):
                best_value = min(value, best_value)
                copy(least, best)
            if flat:
                break
            low, high = (slack, high) if saving > latency_weight else (low, slack)
            # The saving falls like a power of the slack, so a secant works best on their logarithms.
            surplus = math.log(max(saving / latency_weight, 1e-300))
            if before and step % 4:
                guess = slack * math.exp(surplus * math.log(before / slack) / (surplus - surplus_before))
            before, surplus_before = slack, surplus
        else:
            low = slack
        if high - low <= 4e-16 * high:
            break
        slack = guess if low < guess < high else math.sqrt(low * high)
    for user in range(users):
        best[user] = min(best[user], 1.0)
    return best
