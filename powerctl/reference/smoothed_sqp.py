"""SQP on the smoothed round gap: Approach 3 of Mahmoudi (2025), eq. 5.46, all finishing together."""

import math
from typing import Any

import numpy as np

from powerctl.backend import Limits
from powerctl.engines.forms import Algebra, Terms
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.formulations import smooth
from powerctl.formulations.together import finish_together
from problems import RoundGap
from problems.checks import Vector

_SMOOTHING = 1e-6


def round_gap(problem: RoundGap, limits: Limits) -> Vector:
    network, compute_energy = problem.normalized, float(problem.compute_energy.sum())

    def model(x: Any, algebra: Algebra) -> Terms:
        latency, energy = smooth.round_costs(network, x, algebra)
        imbalance = x[..., -1:] - algebra.log((energy + compute_energy) / problem.mean_power)
        smoothed = algebra.exp(algebra.log(imbalance * imbalance + _SMOOTHING) / 2)
        return Terms(smoothed, zero=[smooth.lateness(network, latency, x, algebra)])

    # The round time that full power affords is feasible, so it gives a start on the frontier.
    latest = problem.latency_budget / problem.evaluate(problem.uplink.max_power).exact_rounds
    start = np.minimum(network.least_fractions(latest), 1)
    level = math.log(latest), math.log(network.shortest_round) if network.shortest_round else -math.inf
    x = ScipyEngine("scipy", limits.seconds)(
        smooth.program(network, model, network.load / latest, start, level)
    )
    return finish_together(problem, smooth.watts(network, x))
