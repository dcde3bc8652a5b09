"""Power problems as smooth programs in log power, where all but the sum rate are convex.

Objectives are logarithms too, so that a solver's absolute tolerances act as relative ones.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import problems
from powerctl.engines.forms import Algebra, Engine, SmoothProgram, Terms
from powerctl.formulations.together import finish_together
from powerctl.searches.weight_search import search_weight
from problems.checks import Vector
from problems.normalized import Normalized

Model = Callable[[Any, Algebra], Terms]


def nats(network: Normalized, fractions: Any, algebra: Algebra) -> Any:
    """Each user's rate in nats per second and hertz."""
    return algebra.log1p(fractions / (fractions @ network.coupling.T + network.noise))


def round_costs(network: Normalized, x: Any, algebra: Algebra) -> tuple[Any, Any]:
    """Each user's upload time, and the total energy, at the log powers that `x` starts with."""
    fractions = algebra.exp(x[..., : network.users])
    latency = network.load / nats(network, fractions, algebra)
    return latency, algebra.sum(network.max_power * fractions * latency)


def lateness(network: Normalized, latency: Any, x: Any, algebra: Algebra) -> Any:
    """How far each user finishes behind the log deadline that `x` ends with."""
    return algebra.log(latency + network.compute_time) - x[..., -1:]


def program(
    network: Normalized,
    model: Model,
    least_nats: Vector,
    start: Vector,
    level: tuple[float, float] | None = None,
) -> SmoothProgram:
    """A program over log powers and, if its start and lower limit are given, one more variable.

    `least_nats` are rates that the optimum is known to reach, which keeps the powers away from zero.
    """
    lower = np.minimum(np.log(network.noise * np.expm1(least_nats)), np.log(start)) - 1
    columns = np.log(start), lower, np.zeros(network.users)
    if level is None:
        return SmoothProgram(model, *columns)
    return SmoothProgram(model, *map(np.append, columns, (*level, np.inf)))


def watts(network: Normalized, x: Vector) -> Vector:
    return network.powers(np.exp(x[: network.users]))


def _with_deadline(network: Normalized, model: Model, latest: float, engine: Engine) -> Vector:
    """Solve over log powers and a log deadline, which is at most `latest` at the optimum."""
    full = np.ones(network.users)
    earliest = max(
        (network.compute_time + network.load / np.log1p(1 / network.noise)).max(), network.shortest_round
    )
    level = math.log(network.duration(full)), math.log(earliest)
    return watts(network, engine(program(network, model, network.load / latest, full, level)))


def _at_full_power(problem: problems.PowerProblem[Any]) -> float:
    return problem.objective(problem.evaluate(problem.uplink.max_power))


def min_max_latency(problem: problems.MinMaxLatency | problems.MaxMinRate, engine: Engine) -> Vector:
    network = problem.normalized

    def model(x: Any, algebra: Algebra) -> Terms:
        return Terms(x[..., -1:], [lateness(network, round_costs(network, x, algebra)[0], x, algebra)])

    return _with_deadline(network, model, network.duration(np.ones(network.users)), engine)


def max_rounds(problem: problems.MaxRounds | problems.RoundGap, engine: Engine) -> Vector:
    network, compute_energy = problem.normalized, float(problem.compute_energy.sum())

    def model(x: Any, algebra: Algebra) -> Terms:
        latency, energy = round_costs(network, x, algebra)
        overspent = algebra.log((energy + compute_energy) / problem.mean_power) - x[..., -1:]
        return Terms(x[..., -1:], [lateness(network, latency, x, algebra), overspent])

    latest = problem.latency_budget / problem.evaluate(problem.uplink.max_power).exact_rounds
    return _with_deadline(network, model, latest, engine)


def round_gap(problem: problems.RoundGap, engine: Engine) -> Vector:
    return finish_together(problem, max_rounds(problem, engine))


def weighted_energy_straggler(problem: problems.WeightedEnergyStraggler, engine: Engine) -> Vector:
    network = problem.normalized

    def model(x: Any, algebra: Algebra) -> Terms:
        latency, energy = round_costs(network, x, algebra)
        cost = problem.energy_weight * energy + problem.latency_weight * algebra.exp(x[..., -1:])
        return Terms(algebra.log(cost), [lateness(network, latency, x, algebra)])

    return _with_deadline(network, model, _at_full_power(problem) / problem.latency_weight, engine)


def weighted_energy_latency(problem: problems.WeightedEnergyLatency, engine: Engine) -> Vector:
    network = problem.normalized

    def model(x: Any, algebra: Algebra) -> Terms:
        latency, energy = round_costs(network, x, algebra)
        return Terms(
            algebra.log(problem.energy_weight * energy + problem.latency_weight * algebra.sum(latency))
        )

    least_nats = network.load * problem.latency_weight / _at_full_power(problem)
    return watts(network, engine(program(network, model, least_nats, np.ones(network.users))))


def balanced_weight(problem: problems.BalancedWeight, engine: Engine) -> tuple[Vector, float]:
    return search_weight(problem, lambda theta: weighted_energy_latency(problem.weighted(theta), engine))


def max_min_efficiency(problem: problems.MaxMinEfficiency, engine: Engine) -> Vector:
    network = problem.normalized

    def model(x: Any, algebra: Algebra) -> Terms:
        fractions = algebra.exp(x[..., :-1])
        drain = network.max_power * fractions + problem.circuit_power
        return Terms(x[..., -1:], [algebra.log(drain / nats(network, fractions, algebra)) - x[..., -1:]])

    # The load of one bit converts bit/J to nats per hertz and joule.
    reached = _at_full_power(problem) * float(network.load[0])
    full, level = np.ones(network.users), (-math.log(reached), -math.inf)
    return watts(network, engine(program(network, model, reached * problem.circuit_power, full, level)))


def max_sum_rate(problem: problems.MaxSumRate, engine: Engine) -> Vector:
    """In plain powers, because the best point often switches users off."""
    network, full = problem.normalized, np.ones(problem.normalized.users)
    weights = problem.weights[network.active]
    weights = weights / (weights @ np.log1p(network.sinr(full)))

    def model(x: Any, algebra: Algebra) -> Terms:
        return Terms(-algebra.sum(weights * nats(network, x, algebra)))

    return network.powers(engine(SmoothProgram(model, full, 0 * full, full)))
