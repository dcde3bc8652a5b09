"""The energy-latency frontier: the least powers at which every user finishes together.

Times are measured as slack after the longest computation, so that a short upload behind a long computation
keeps its precision. User j then has ``slack + head_start[j]`` seconds to upload.
"""

import math

import numpy as np

from powerctl.compiled import kernel
from powerctl.native.linear_algebra import factor, substitute
from problems.checks import Matrix, Vector


@kernel
def head_starts(compute_time: Vector) -> tuple[float, Vector]:
    """The longest computation, and how much sooner each user can start to upload."""
    longest = 0.0
    for seconds in compute_time:
        longest = max(longest, seconds)
    head_start = np.empty(len(compute_time))
    for user in range(len(compute_time)):
        head_start[user] = longest - compute_time[user]
    return longest, head_start


@kernel
def least_fractions(
    coupling: Matrix,
    noise: Vector,
    load: Vector,
    head_start: Vector,
    slack: float,
    factors: Matrix,
    growth: Vector,
    fractions: Vector,
) -> bool:
    """Fill `fractions` with the least powers for `slack`, limits aside. False if interference forbids it.

    Also fills `factors`, and `growth` with the derivative in slack of each user's inverse SINR target.
    """
    for user in range(len(noise)):
        growth[user] = 1 / math.expm1(load[user] / (slack + head_start[user]))
    if not factor(growth, coupling, factors):
        return False
    for user in range(len(noise)):
        seconds = slack + head_start[user]
        growth[user] *= (1 + growth[user]) * (load[user] / seconds) / seconds
        fractions[user] = noise[user]
    substitute(factors, fractions)
    return True


@kernel
def descent(factors: Matrix, growth: Vector, fractions: Vector, out: Vector) -> None:
    """How fast the least powers, now `fractions`, rise as the slack shrinks."""
    for user in range(len(out)):
        out[user] = growth[user] * fractions[user]
    substitute(factors, out)


@kernel
def time_uploads(
    fractions: Vector, noise: Vector, load: Vector, head_start: Vector, max_power: Vector, latency: Vector
) -> tuple[float, float, float, float]:
    """Turn `latency` from ``coupling @ fractions`` into each user's upload time.

    Returns the first and the last user's slack, the energy, and the largest fraction.
    """
    first, last, energy, loudest = math.inf, 0.0, 0.0, 0.0
    for user in range(len(noise)):
        latency[user] = load[user] / math.log1p(fractions[user] / (latency[user] + noise[user]))
        first = min(first, latency[user] - head_start[user])
        last = max(last, latency[user] - head_start[user])
        energy += max_power[user] * fractions[user] * latency[user]
        loudest = max(loudest, fractions[user])
    return first, last, energy, loudest


@kernel
def bracket(first: float, last: float, paid: float, loudest: float) -> tuple[float, float]:
    """What any positive powers prove about the least affordable slack. `paid` is the slack that they pay for.

    To end before the `first` user does, everyone needs a higher SINR, hence more power and more energy.
    That is impossible if someone is at full power already.
    """
    return (first if loudest >= 1 else min(first, paid)), max(last, paid)
