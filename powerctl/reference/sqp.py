"""SQP on eq. 5.80 of Mahmoudi (2025), in the thesis's own variables: the powers and the deadline."""

from contextlib import suppress
from typing import Any

import numpy as np

from powerctl.backend import Limits
from powerctl.engines.forms import Algebra, Engine, SmoothProgram, Terms
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.reference.models import round_costs
from problems import WeightedEnergyStraggler
from problems.checks import Vector

_MAX_RUNS = 30
# Rates are far from linear in power, so one run may move each power by this factor at most.
_REACH = 10.0


def _cost(problem: WeightedEnergyStraggler, fractions: Vector) -> float:
    return problem.objective(problem.evaluate(problem.normalized.powers(fractions)))


def _improve(problem: WeightedEnergyStraggler, start: Vector, engine: Engine) -> Vector:
    """One run of SLSQP. Its tolerances are absolute, so everything is counted in its value at the start."""
    network, ones = problem.normalized, np.ones(len(start) + 1)
    time_unit, cost_unit = network.duration(start), _cost(problem, start)

    def model(x: Any, algebra: Algebra) -> Terms:
        fractions, deadline = start * x[..., :-1], time_unit * x[..., -1:]
        latency, energy = round_costs(network, fractions, algebra)
        cost = problem.energy_weight * energy + problem.latency_weight * deadline
        return Terms(cost / cost_unit, [(network.compute_time + latency - deadline) / time_unit])

    lower = np.append(ones[1:] / _REACH, network.shortest_round / time_unit)
    upper = np.append(np.minimum(1 / start, _REACH), np.inf)
    return start * engine(SmoothProgram(model, ones, lower, upper))[:-1]


def weighted_energy_straggler(problem: WeightedEnergyStraggler, limits: Limits) -> Vector:
    engine, best = ScipyEngine("scipy", limits.seconds), np.ones(problem.normalized.users)
    with suppress(TimeoutError):
        for _ in range(_MAX_RUNS):
            trial = _improve(problem, best, engine)
            if _cost(problem, trial) >= _cost(problem, best) * (1 - 1e-10):
                break
            best = trial
    return problem.normalized.powers(best)
