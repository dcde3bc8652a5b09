"""Power policies: each turns a round's uploads into the problem whose solution sets the powers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import problems
from fl_core import Uploads
from powerctl.links.pacing import costs, planned_limits
from problems import Network, Problem
from problems.power.budgets import BudgetProblem

PowerPolicy = Callable[[Network, Uploads], Problem[Any] | None]
"""Gives a problem or a program over all users, or over just those who send. None means full power."""

# The weights of Mahmoudi (2025), and the circuit power of the author's public notebook.
_WEIGHTS = {"energy_weight": 0.5, "latency_weight": 1.0}
_CIRCUIT_POWER = 1.0


def _fastest(network: Network, uploads: Uploads) -> Problem[Any]:
    return problems.MinMaxLatency(network, bits=uploads.bits, compute_time=uploads.compute_time)


def _on_remaining_budgets(kind: type[BudgetProblem[Any]]) -> PowerPolicy:
    def policy(network: Network, uploads: Uploads) -> Problem[Any]:
        # The published problems know nothing of batteries.
        uploads = uploads if kind is problems.MaxRounds else replace(uploads, batteries=None)
        limits = planned_limits(network, uploads)
        return _fastest(network, uploads) if limits is None else kind(network, **limits, **costs(uploads))

    return policy


def _senders(network: Network, uploads: Uploads) -> Network:
    """Problems without payloads would otherwise set power aside for users who are silent."""
    return network.among(uploads.bits > 0)


POWER_POLICIES: dict[str, PowerPolicy] = {
    "max-rounds": _on_remaining_budgets(problems.MaxRounds),
    "balanced-weight": _on_remaining_budgets(problems.BalancedWeight),
    "round-gap": _on_remaining_budgets(problems.RoundGap),
    "min-max-latency": _fastest,
    "weighted-energy-straggler": lambda network, uploads: problems.WeightedEnergyStraggler(
        network, bits=uploads.bits, compute_time=uploads.compute_time, **_WEIGHTS
    ),
    "weighted-energy-latency": lambda network, uploads: problems.WeightedEnergyLatency(
        network, bits=uploads.bits, **_WEIGHTS
    ),
    "max-min-rate": lambda network, uploads: problems.MaxMinRate(_senders(network, uploads)),
    "max-sum-rate": lambda network, uploads: problems.MaxSumRate(_senders(network, uploads)),
    "max-min-efficiency": lambda network, uploads: problems.MaxMinEfficiency(
        _senders(network, uploads), circuit_power=_CIRCUIT_POWER
    ),
    "full": lambda network, uploads: None,
}

FINISH_TOGETHER = (
    problems.MaxRounds,
    problems.RoundGap,
    problems.MinMaxLatency,
    problems.WeightedEnergyStraggler,
)
