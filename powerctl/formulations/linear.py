"""Power problems as linear programs: for fixed SINR targets, the constraints are linear in power."""

import math
from contextlib import suppress

import numpy as np

import problems
from powerctl.engines.forms import Engine, LinearProgram
from problems.checks import Matrix, Vector
from problems.normalized import Normalized

_BRACKET = 2e-7


def _scaled_rows(network: Normalized, targets: Vector) -> tuple[Matrix, Vector]:
    """Rows with ``rows @ x <= -1`` where the targets are met, and the unit in which `x` measures power.

    HiGHS drops coefficients below 1e-9 and forgives violations of 1e-7. So each row is divided by its
    noise, and each power is counted in what its user would need against noise alone.
    """
    unit = targets * network.noise
    return network.coupling * unit / network.noise[:, None] - np.eye(network.users), unit


def min_power(problem: problems.MinPower, engine: Engine) -> Vector:
    network, ones = problem.normalized, np.ones(problem.normalized.users)
    rows, unit = _scaled_rows(network, problem.sinr_targets[network.active])
    cost = network.max_power * unit
    return network.powers(unit * engine(LinearProgram(cost / cost.max(), rows, -ones, 0 * ones, 1 / unit)))


def _most_margin(network: Normalized, deadline: float, engine: Engine) -> tuple[Vector, float]:
    """The powers that meet `deadline` against the most noise, and that noise as a multiple of the real one.

    Zero power is always feasible here, so a solver's failure can't be taken for a deadline out of reach.
    """
    rows, unit = _scaled_rows(network, network.targets(deadline))
    zeros = np.zeros(network.users)
    form = LinearProgram(
        cost=np.append(zeros, -1),
        rows=np.column_stack([rows, zeros + 1]),
        limits=zeros,
        lower=np.append(zeros, 0),
        upper=np.append(1 / unit, np.inf),
    )
    x = engine(form)
    return unit * x[:-1], float(x[-1])


def min_max_latency(problem: problems.MinMaxLatency | problems.MaxMinRate, engine: Engine) -> Vector:
    """Bisection on the deadline."""
    network = problem.normalized
    best = np.ones(network.users)
    # At full power, the optimum lies between the first and the last user's finish.
    alone = network.load / np.log1p(1 / (network.coupling.diagonal() + network.noise))
    first = (network.compute_time + network.latency(best)).min()
    low = max(first, (network.compute_time + alone).max(), network.shortest_round)
    high = network.duration(best)
    with suppress(TimeoutError):
        while high - low > _BRACKET * high:
            deadline = math.sqrt(low * high)
            fractions, margin = _most_margin(network, deadline, engine)
            if margin < 1:
                low = deadline
            else:
                high, best = deadline, fractions
    return network.powers(best)
