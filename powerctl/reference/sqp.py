"""SQP on eq. 5.80 of Mahmoudi (2025), in the thesis's own variables: the powers and the deadline."""

from typing import Any

import numpy as np

from powerctl.backend import Limits
from powerctl.engines.forms import Algebra, SmoothProgram, Terms
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.formulations.smooth import nats
from problems import WeightedEnergyStraggler
from problems.checks import Vector


def weighted_energy_straggler(problem: WeightedEnergyStraggler, limits: Limits) -> Vector:
    network, full = problem.normalized, np.ones(problem.normalized.users)
    # SLSQP's tolerances are absolute, so time and cost are counted in their values at full power,
    # and each power in what its user needs to keep that pace.
    time_unit, cost_unit = (
        network.duration(full),
        problem.objective(problem.evaluate(problem.uplink.max_power)),
    )
    power_unit = network.least_fractions(time_unit * (1 + 1e-9))

    def model(x: Any, algebra: Algebra) -> Terms:
        fractions, deadline = power_unit * x[..., :-1], time_unit * x[..., -1:]
        latency = network.load / nats(network, fractions, algebra)
        energy = algebra.sum(network.max_power * fractions * latency)
        cost = problem.energy_weight * energy + problem.latency_weight * deadline
        return Terms(cost / cost_unit, [(network.compute_time + latency - deadline) / time_unit])

    lower = np.append(1e-9 * full, network.shortest_round / time_unit)
    program = SmoothProgram(model, np.append(full, 1), lower, np.append(1 / power_unit, np.inf))
    return network.powers(power_unit * ScipyEngine("scipy", limits.seconds)(program)[:-1])
