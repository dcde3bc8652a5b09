"""BalancedWeight's search over the weight, around any solver of the weighted sum."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from problems import BalancedAllocation, BalancedWeight
from problems.checks import Vector

_STRIDE = 2.0
# Once the weight is e^14 times every power, energy no longer moves the answer.
_SATURATED = 14.0
_SCAN_STRIDE = 0.5


class _Balanced(Exception):
    """Ends the root search: the budgets already agree as closely as an inner solver can tell."""


def search_weight(problem: BalancedWeight, inner: Callable[[float], Vector]) -> tuple[Vector, float]:
    """The powers and weight with the least gap. `inner` gives the powers for a weight.

    If it runs out of time, the answer is the best so far.
    """
    tried: dict[float, BalancedAllocation] = {}

    def imbalance(log_weight: float) -> float:
        if log_weight not in tried:
            theta = math.exp(log_weight)
            tried[log_weight] = problem.evaluate((inner(theta), theta))
        excess = math.log(tried[log_weight].energy_rounds / tried[log_weight].latency_rounds)
        if abs(excess) < 1e-9:
            raise _Balanced
        return excess

    def gap(log_weight: float) -> float:
        imbalance(log_weight)
        return problem.objective(tried[log_weight])

    try:
        with suppress(_Balanced):
            _search(problem, imbalance, gap)
    except TimeoutError:
        if not tried:
            raise
    best = min(tried.values(), key=problem.objective)
    return best.powers, best.theta


def _search(
    problem: BalancedWeight, imbalance: Callable[[float], float], gap: Callable[[float], float]
) -> None:
    network = problem.normalized
    loudest = float(network.max_power.max())
    top = math.log(loudest) + _SATURATED
    start = low = high = math.log(min(problem.mean_power / network.users, loudest))
    # As the weight tends to zero so do the powers, and time runs out first. But charged pilots put a price of
    # their own on time, and far below that the weight no longer moves the answer.
    pilots = float(problem.uplink.pilot_draw.max()) if problem.uplink.charged else 0.0
    bottom = math.log(pilots) - _SATURATED if pilots else -math.inf
    while imbalance(low) < 0:
        if low < bottom:
            gap(math.inf)
            return
        low, high = low - _STRIDE, low
    while imbalance(high) > 0 and high < top:
        low, high = high, high + _STRIDE
    if imbalance(high) > 0:
        # The latency budget's rounds aren't monotone in the weight, so a root may hide between strides.
        grid = np.arange(start - 3 * _STRIDE, top, _SCAN_STRIDE).tolist()
        crossing = next(((a, b) for a, b in pairwise(grid) if imbalance(a) * imbalance(b) < 0), None)
        if crossing is None:
            gap(math.inf)
            centre = min(grid, key=gap)
            around = centre - _SCAN_STRIDE, centre + _SCAN_STRIDE
            minimize_scalar(gap, bounds=around, method="bounded", options={"xatol": 1e-4})
            return
        low, high = crossing
    brentq(imbalance, low, high, xtol=1e-9, maxiter=40, disp=False)
