"""The max-min fixed point: Algorithm 3.2 of Mahmoudi (2025), with a relative stop."""

import time

import numpy as np

from powerctl.backend import Limits
from problems import MaxMinRate
from problems.checks import Vector

_MAX_SWEEPS = 100_000


def max_min_rate(problem: MaxMinRate, limits: Limits) -> Vector:
    network, stop = problem.normalized, time.perf_counter() + limits.seconds
    fractions = np.ones(network.users)
    for _ in range(_MAX_SWEEPS):
        heard = network.coupling @ fractions + network.noise
        sinr = fractions / heard
        if sinr.max() <= sinr.min() * (1 + 1e-9) or time.perf_counter() > stop:
            break
        fractions = heard / heard.max()
    return network.powers(fractions)
