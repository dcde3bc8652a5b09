"""SQP on the smoothed round gap: Approach 3 of Mahmoudi (2025), eq. 5.46, all finishing together."""

import math
from typing import Any

import numpy as np

from powerctl.backend import Limits
from powerctl.engines.forms import Algebra, SmoothProgram, Terms
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.formulations.programs import finish_together
from powerctl.reference.models import round_costs
from problems import RoundGap
from problems.checks import Vector

_SMOOTHING = 1e-6


def round_gap(problem: RoundGap, limits: Limits) -> Vector:
    network, compute_energy = problem.normalized, float(problem.compute_energy.sum())

    def model(x: Any, algebra: Algebra) -> Terms:
        latency, energy = round_costs(network, algebra.exp(x[..., :-1]), algebra)
        imbalance = x[..., -1:] - algebra.log((energy + compute_energy) / problem.mean_power)
        smoothed = algebra.exp(algebra.log(imbalance * imbalance + _SMOOTHING) / 2)
        return Terms(smoothed, zero=[algebra.log(latency + network.compute_time) - x[..., -1:]])

    # The round time that full power affords is feasible, so it gives a start on the frontier.
    latest = problem.latency_budget / problem.evaluate(problem.uplink.max_power).exact_rounds
    start = np.log(np.minimum(network.least_fractions(latest), 1))
    # The optimum ends no later, which keeps the powers away from zero.
    lower = np.minimum(np.log(network.noise * np.expm1(network.load / latest)), start) - 1
    earliest = math.log(network.shortest_round) if network.shortest_round else -math.inf
    box = np.append(lower, earliest), np.append(0 * start, math.inf)
    x = ScipyEngine("scipy", limits.seconds)(SmoothProgram(model, np.append(start, math.log(latest)), *box))
    return finish_together(problem, network.powers(np.exp(x[:-1])))
