"""The energy-latency frontier: the least powers at which every user finishes together.

Times are measured as slack after the longest computation, so that a short upload behind a long computation
keeps its precision. User j then has ``slack + head_start[j]`` seconds to upload.
"""

import math
from typing import NamedTuple

import numpy as np

from powerctl.compiled import inner_kernel, kernel
from powerctl.native.linear_algebra import factor, substitute
from problems.checks import Matrix, Vector


class RoundData(NamedTuple):
    """All that the frontier depends on, but for the coupling."""

    noise: Vector
    load: Vector
    #: The longest computation of an active user, and how much sooner each one can start to upload.
    longest: float
    head_start: Vector
    #: The least slack, which an idle user's computation sets.
    floor: float
    max_power: Vector
    shared_limits: Matrix
    #: The watts that all may draw over the round, and the joules of their computation.
    mean_power: float
    compute_energy: float
    #: The same two for each user's battery, as rows. Without batteries they are empty.
    batteries: Matrix


class Survey(NamedTuple):
    """What some powers lead to: the first and the last user's slack, and the slack that the budgets need."""

    first: float
    last: float
    paid: float
    energy: float
    #: The greatest share of any power limit.
    loudest: float


@kernel
def head_starts(compute_time: Vector) -> tuple[float, Vector]:
    longest = 0.0
    for seconds in compute_time:
        longest = max(longest, seconds)
    head_start = np.empty(len(compute_time))
    for user in range(len(compute_time)):
        head_start[user] = longest - compute_time[user]
    return longest, head_start


@inner_kernel
def least_fractions(
    coupling: Matrix, data: RoundData, slack: float, factors: Matrix, growth: Vector, fractions: Vector
) -> bool:
    """Fill `fractions` with the least powers for `slack`, limits aside. False if interference forbids it.

    Also fills `factors`, and `growth` with the derivative in slack of each user's inverse SINR target.
    """
    load, head_start, nats, inverse = data.load, data.head_start, -1.0, 0.0
    for user in range(len(load)):
        wanted = load[user] / (slack + head_start[user])
        if wanted != nats:  # Users often have the same bits and computation.
            nats, inverse = wanted, 1 / math.expm1(wanted)
        growth[user] = inverse
    if not factor(growth, coupling, factors):
        return False
    for user in range(len(load)):
        seconds = slack + head_start[user]
        growth[user] *= (1 + growth[user]) * load[user] / (seconds * seconds)
    substitute(factors, data.noise, fractions)
    return True


@inner_kernel
def descent(factors: Matrix, growth: Vector, fractions: Vector, scratch: Vector, out: Vector) -> None:
    """How fast the least powers, now `fractions`, rise as the slack shrinks."""
    for user in range(len(out)):
        scratch[user] = growth[user] * fractions[user]
    substitute(factors, scratch, out)


@inner_kernel
def loudness(shared_limits: Matrix, fractions: Vector) -> float:
    loudest = 0.0
    for fraction in fractions:
        loudest = max(loudest, fraction)
    for row in range(len(shared_limits)):
        total = 0.0
        for user in range(len(fractions)):
            total += shared_limits[row, user] * fractions[user]
        loudest = max(loudest, total)
    return loudest


@inner_kernel
def survey(data: RoundData, fractions: Vector, latency: Vector) -> Survey:
    """Turns `latency` from ``coupling @ fractions`` into each user's upload time."""
    first, last, energy, seconds = math.inf, 0.0, 0.0, 0.0
    for user in range(len(fractions)):
        latency[user] = data.load[user] / math.log1p(fractions[user] / (latency[user] + data.noise[user]))
        first = min(first, latency[user] - data.head_start[user])
        last = max(last, latency[user] - data.head_start[user])
        energy += data.max_power[user] * fractions[user] * latency[user]
    for user in range(data.batteries.shape[1]):
        spent = data.max_power[user] * fractions[user] * latency[user] + data.batteries[1, user]
        seconds = max(seconds, spent / data.batteries[0, user])
    paid = max(seconds, (energy + data.compute_energy) / data.mean_power) - data.longest
    return Survey(first, last, paid, energy, loudness(data.shared_limits, fractions))


@inner_kernel
def spread(data: RoundData, seen: Survey) -> float:
    """How far the powers are from the answer: all finish together, and a limit, a budget or the floor binds.

    Finishing together is measured on the upload, which computation can dwarf, down to the clock's rounding.
    """
    end = max(seen.last, data.floor)
    apart = max(end - seen.first - 1e-15 * data.longest, 0.0) / end
    overspent = (seen.paid - end) / (data.longest + end)
    unused = min(-overspent, 1 - seen.loudest, (end - data.floor) / end)
    return apart + max(overspent, unused, 0.0)
