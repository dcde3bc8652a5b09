"""What a careful engineer would write without this package. All start from the normalized network."""

import math

import numpy as np
from scipy.optimize import linprog

import powerctl as pc
from problems.checks import Vector


def linprog_bisection(problem: pc.MinMaxLatency, tolerance: float = 1e-6) -> float:
    """The least round time, by bisection over feasibility programs."""
    network = problem.normalized
    # The optimum lies between the first and the last finish at full power, and after the slowest user alone.
    at_full_power = network.latency(np.ones(network.users))
    alone = network.load / np.log1p(1 / (network.coupling.diagonal() + network.noise))
    low, high = max(at_full_power.min(), alone.max()), at_full_power.max()
    # Rows are divided by their noise, or HiGHS would forgive violations as large as the noise itself.
    rows, cost, limits = (
        network.coupling / network.noise[:, None],
        np.ones(network.users),
        -np.ones(network.users),
    )
    while high - low > tolerance * high:
        middle = math.sqrt(low * high)
        own = np.diag(1 / (network.noise * np.expm1(network.load / middle)))
        if linprog(cost, rows - own, limits, bounds=(0, 1)).success:
            high = middle
        else:
            low = middle
    return float(high)


def fixed_point(problem: pc.MinMaxLatency, tolerance: float = 1e-9) -> float:
    """The least round time for equal bits, by the max-min iteration of Demir, Björnson and Sanguinetti."""
    network = problem.normalized
    coupling, noise, fractions = network.coupling, network.noise, np.ones(network.users)
    while True:
        heard = coupling @ fractions + noise
        sinr = fractions / heard
        worst = sinr.min()
        if sinr.max() <= worst * (1 + tolerance):
            return float(network.load[0] / math.log1p(worst))
        fractions = heard / heard.max()


def batched_fixed_point(stack: pc.Uplink, tolerance: float = 1e-6) -> Vector:
    """Each network's max-min rate, by the same iteration. Those that are done leave, a quarter at a time."""
    coupling, noise = np.asarray(stack.relative[0]), stack.relative[1]
    fractions, running, worst = np.ones(noise.shape), np.arange(len(noise)), np.empty(len(noise))
    while len(running):
        heard = np.matvec(coupling, fractions) + noise
        sinr = fractions / heard
        worst[running] = least = sinr.min(axis=1)
        fractions, open_ = (
            heard / heard.max(axis=1, keepdims=True),
            sinr.max(axis=1) > least * (1 + tolerance),
        )
        if open_.mean() <= 0.75:
            coupling, noise, fractions, running = (
                coupling[open_],
                noise[open_],
                fractions[open_],
                running[open_],
            )
    return stack.bandwidth * np.log2(1 + worst)
