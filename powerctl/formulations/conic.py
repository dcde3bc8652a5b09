"""Power problems as exponential-cone programs in log power, around one shared rate constraint."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy import sparse

import problems
from powerctl.engines.forms import ConicProgram, Engine
from powerctl.formulations.together import finish_together
from powerctl.searches.weight_search import search_weight
from problems.checks import Vector
from problems.normalized import Normalized


def _quadrature(most_nats: float) -> tuple[Vector, Vector]:
    """The fewest Gauss-Legendre nodes and weights on [0, 1] that integrate exp(nats t) to 1e-10."""
    for count in range(2, 100):
        nodes, weights = leggauss(count)
        nodes, weights = (nodes + 1) / 2, weights / 2
        if abs(most_nats * (weights @ np.exp(most_nats * nodes)) / math.expm1(most_nats) - 1) < 1e-10:
            break
    return nodes, weights


class _Rates:
    """Log powers and log rates, tied by ``expm1(rate) <= sinr``.

    That isn't DCP as written, but ``expm1(r) = r * integral(exp(r t), t=0..1)``, and a quadrature turns the
    logarithm of the integral into a log-sum-exp.
    """

    def __init__(self, network: Normalized) -> None:
        users = network.users
        self.network = network
        self.log_power, self.log_nats = cp.Variable(users), cp.Variable(users)
        self.log_latency = np.log(network.load) - self.log_nats
        self.log_energy = np.log(network.max_power) + self.log_power + self.log_latency
        nats, log_heard = cp.Variable(users), cp.Variable(users)
        victim, source = np.nonzero(network.coupling)
        heard = cp.exp(np.log(network.noise) - log_heard)
        if len(victim):
            terms = np.log(network.coupling[victim, source]) + self.log_power[source] - log_heard[victim]
            by_victim = sparse.csr_array(
                (np.ones(len(victim)), (victim, np.arange(len(victim)))), (users, len(victim))
            )
            heard = heard + by_victim @ cp.exp(terms)
        nodes, weights = _quadrature(float(np.log1p(1 / (network.coupling.diagonal() + network.noise)).max()))
        exponents = cp.outer(nats, nodes) + np.tile(np.log(weights), (users, 1))
        self.constraints = [
            self.log_power <= 0,
            heard <= 1,
            cp.exp(self.log_nats) <= nats,
            self.log_nats + cp.log_sum_exp(exponents, axis=1) + log_heard <= self.log_power,
        ]

    def deadline(self) -> Any:
        """A new variable for the log of the round's time, which every user meets."""
        network = self.network
        # Counted from the time at full power, so that the solver's variable is near zero in any unit.
        log_deadline = cp.Variable() + math.log(network.duration(np.ones(network.users)))
        if network.shortest_round == 0:
            self.constraints.append(self.log_latency <= log_deadline)
        else:
            computing = network.compute_time / network.shortest_round
            share = cp.exp(math.log(network.shortest_round) - log_deadline)
            self.constraints += [
                cp.exp(self.log_latency - log_deadline) + computing * share <= 1,
                log_deadline >= math.log(network.shortest_round),
            ]
        return log_deadline

    def minimize(self, objective: Any, engine: Engine) -> Vector:
        log_power = engine(ConicProgram(cp.Problem(cp.Minimize(objective), self.constraints), self.log_power))
        return self.network.powers(np.exp(np.minimum(log_power, 0)))


def _log_weighted_sum(*terms: tuple[float, Any]) -> Any:
    logs = [cp.vec(math.log(weight) + log_value, order="C") for weight, log_value in terms if weight]
    return cp.log_sum_exp(cp.hstack(logs))


def min_max_latency(problem: problems.MinMaxLatency | problems.MaxMinRate, engine: Engine) -> Vector:
    rates = _Rates(problem.normalized)
    return rates.minimize(rates.deadline(), engine)


def max_rounds(problem: problems.MaxRounds | problems.RoundGap, engine: Engine) -> Vector:
    rates = _Rates(problem.normalized)
    log_deadline = rates.deadline()
    log_energy = _log_weighted_sum((1, rates.log_energy), (problem.compute_energy.sum(), cp.Constant(0)))
    rates.constraints.append(log_energy <= math.log(problem.mean_power) + log_deadline)
    return rates.minimize(log_deadline, engine)


def round_gap(problem: problems.RoundGap, engine: Engine) -> Vector:
    return finish_together(problem, max_rounds(problem, engine))


def weighted_energy_straggler(problem: problems.WeightedEnergyStraggler, engine: Engine) -> Vector:
    rates = _Rates(problem.normalized)
    terms = (problem.energy_weight, rates.log_energy), (problem.latency_weight, rates.deadline())
    return rates.minimize(_log_weighted_sum(*terms), engine)


def weighted_energy_latency(problem: problems.WeightedEnergyLatency, engine: Engine) -> Vector:
    rates = _Rates(problem.normalized)
    terms = (problem.energy_weight, rates.log_energy), (problem.latency_weight, rates.log_latency)
    return rates.minimize(_log_weighted_sum(*terms), engine)


def balanced_weight(problem: problems.BalancedWeight, engine: Engine) -> tuple[Vector, float]:
    return search_weight(problem, lambda theta: weighted_energy_latency(problem.weighted(theta), engine))


def max_min_efficiency(problem: problems.MaxMinEfficiency, engine: Engine) -> Vector:
    network = problem.normalized
    rates = _Rates(network)
    drains = cp.vstack([np.log(network.max_power) + rates.log_power, np.log(problem.circuit_power)])
    return rates.minimize(cp.max(cp.log_sum_exp(drains, axis=0) - rates.log_nats), engine)
