"""Weighted MMSE from full power: Algorithm 3.3 of Mahmoudi (2025), with its misprints corrected."""

import time

import numpy as np

from powerctl.backend import Limits
from problems import MaxSumRate
from problems.checks import Vector

_MAX_SWEEPS = 2000


def max_sum_rate(problem: MaxSumRate, limits: Limits) -> Vector:
    network, stop = problem.normalized, time.perf_counter() + limits.seconds
    weights, fractions, reached = problem.weights[network.active], np.ones(network.users), 0.0
    for _ in range(_MAX_SWEEPS):
        heard = network.coupling @ fractions + network.noise
        previous, reached = reached, weights @ np.log1p(fractions / heard)
        if reached <= previous * (1 + 1e-12) or time.perf_counter() > stop:
            break
        receiver = np.sqrt(fractions) / (fractions + heard)
        gain = weights * (1 + fractions / heard) * receiver
        error = gain * receiver
        # A power that has underflowed to zero stays there, even if the user harms nobody.
        amplitude = np.divide(gain, error + error @ network.coupling, out=0 * gain, where=error > 0)
        fractions = np.minimum(1, amplitude) ** 2
    return network.powers(fractions)
