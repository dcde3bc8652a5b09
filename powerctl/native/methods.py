"""The native method of each power problem: its kernel, and the way back to watts and the objective's unit.

Those that go through `_run` also take a stack of problems.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import problems
from powerctl.backend import Candidate, Infeasible, Limits
from powerctl.native import deadline, efficiency, linear_algebra, straggler, sum_rate, weighted_sum
from problems.normalized import Normalized

#: The kernels aim this far below the default tolerance: the last Newton step is cheap.
GAP = 1e-9
#: From this many users on, Krylov steps beat a factorization.
LARGE = 300

Kernels = tuple[Callable[..., Any], Callable[..., Any]]
_DEADLINE: Kernels = deadline.earliest_deadline, deadline.earliest_deadlines
_TRADE_OFF: Kernels = straggler.best_trade_off, straggler.best_trade_offs
_WEIGHTED_SUM: Kernels = weighted_sum.least_weighted_sum, weighted_sum.least_weighted_sums


def _gap(limits: Limits) -> float:
    return GAP if limits.tolerance >= 10 * GAP else max(limits.tolerance / 10, 1e-14)


def _run(kernels: Kernels, network: Normalized, limits: Limits, *numbers: Any) -> tuple[Any, Any]:
    """Watts and a bound, for one problem or a stack."""
    arrays = network.coupling, network.noise, network.load, network.compute_time, network.max_power
    if network.noise.ndim == 1:
        fractions, bound = kernels[0](*arrays, *numbers, _gap(limits), limits.seconds)
    else:
        columns = np.broadcast_arrays(*numbers, _gap(limits), limits.seconds)
        fractions, bound = kernels[1](*arrays, np.column_stack(columns))
    return network.powers(fractions), bound


def _on_frontier(kernels: Kernels, network: Normalized, limits: Limits, *numbers: Any) -> tuple[Any, Any]:
    """`_run`, after trying the Krylov path on a large network."""
    if len(network.noise) >= LARGE and network.noise.ndim == 1:
        from powerctl.native import krylov

        start = time.perf_counter()
        try:
            search = krylov.earliest_deadline if kernels is _DEADLINE else krylov.best_trade_off
            with np.errstate(all="ignore"):
                fractions, bound = search(network, *numbers, _gap(limits), limits.seconds)  # type: ignore[call-arg]
            return network.powers(fractions), bound
        except krylov.Stalled:
            limits = limits._replace(seconds=limits.seconds - (time.perf_counter() - start))
    return _run(kernels, network, limits, network.shortest_round, *numbers)


def min_max_latency(problem: problems.MinMaxLatency, limits: Limits) -> Candidate:
    return Candidate(*_on_frontier(_DEADLINE, problem.normalized, limits, math.inf, 0.0))


def max_min_rate(problem: problems.MaxMinRate, limits: Limits) -> Candidate:
    powers, seconds_per_bit = _on_frontier(_DEADLINE, problem.normalized, limits, math.inf, 0.0)
    return Candidate(powers, 1 / seconds_per_bit)


def max_rounds(problem: problems.MaxRounds | problems.RoundGap, limits: Limits) -> Candidate:
    budget = problem.mean_power, problem.compute_energy.sum(axis=-1)
    powers, round_time = _on_frontier(_DEADLINE, problem.normalized, limits, *budget)
    return Candidate(powers, problem.latency_budget / round_time)


def round_gap(problem: problems.RoundGap, limits: Limits) -> Candidate:
    powers, most_rounds = max_rounds(problem, limits)
    solution = problem.evaluate(powers)
    # If energy outlasts time at the earliest deadline, every later deadline only widens the gap.
    earliest = solution.latency_rounds >= most_rounds * (1 - 2 * GAP)
    spare = solution.energy_rounds - most_rounds
    return Candidate(
        powers, np.where(earliest & (spare > 10 * GAP * most_rounds), problem.objective(solution), 0)
    )


def weighted_energy_straggler(problem: problems.WeightedEnergyStraggler, limits: Limits) -> Candidate:
    weights = problem.energy_weight, problem.latency_weight
    return Candidate(*_on_frontier(_TRADE_OFF, problem.normalized, limits, *weights))


def weighted_energy_latency(problem: problems.WeightedEnergyLatency, limits: Limits) -> Candidate:
    weights = problem.energy_weight, problem.latency_weight
    return Candidate(*_run(_WEIGHTED_SUM, problem.normalized, limits, *weights))


def max_min_efficiency(problem: problems.MaxMinEfficiency, limits: Limits) -> Candidate:
    network = problem.normalized
    fractions, nats = efficiency.best_efficiency(
        network.coupling,
        network.noise,
        network.max_power,
        problem.circuit_power,
        _gap(limits),
        limits.seconds,
    )
    return Candidate(network.powers(fractions), nats * problem.uplink.bandwidth / math.log(2))


def max_sum_rate(problem: problems.MaxSumRate, limits: Limits) -> Candidate:
    network = problem.normalized
    weights = problem.weights[network.active]
    fractions, nats = sum_rate.best_sum_rate(network.coupling, network.noise, weights, limits.seconds)
    return Candidate(network.powers(fractions), nats * problem.uplink.bandwidth / math.log(2))


def min_power(problem: problems.MinPower, limits: Limits) -> Candidate:
    """One linear solve gives the least power of every user at once."""
    network = problem.normalized
    factors, fractions = np.empty(network.coupling.shape), network.noise.copy()
    if not linear_algebra.factor(1 / problem.sinr_targets[network.active], network.coupling, factors):
        raise Infeasible("interference: no powers, however large, reach these SINR targets. Lower them")
    linear_algebra.substitute(factors, fractions)
    powers, limit = network.powers(fractions), problem.uplink.max_power
    if fractions.max() > 1 + GAP:
        user = (powers / limit).argmax()
        raise Infeasible(
            f"power limit: user {user} needs {powers[user]:.6g} W and has {limit[user]:.6g} W. "
            "Lower the SINR targets or raise max_power"
        )
    return Candidate(powers, powers.sum())
