"""Power policies: each turns a round's uploads into the problem whose solution sets the powers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import problems
from fl_core import Uploads
from problems import PowerProblem, Uplink
from problems.power.budgets import BudgetProblem

PowerPolicy = Callable[[Uplink, Uploads], PowerProblem[Any] | None]
"""Gives a problem over all users, or over just those who send. None means full power."""

# The weights of Mahmoudi (2025), and the circuit power of the author's public notebook.
_WEIGHTS = {"energy_weight": 0.5, "latency_weight": 1.0}
_CIRCUIT_POWER = 1.0


def _fastest(uplink: Uplink, uploads: Uploads) -> PowerProblem[Any]:
    return problems.MinMaxLatency(uplink, bits=uploads.bits, compute_time=uploads.compute_time)


def _on_remaining_budgets(kind: type[BudgetProblem[Any]]) -> PowerPolicy:
    def policy(uplink: Uplink, uploads: Uploads) -> PowerProblem[Any]:
        # Without a latency budget there is no optimum: slower uploads always save a little more energy.
        if math.inf in (uploads.energy_left, uploads.latency_left):
            return _fastest(uplink, uploads)
        return kind(
            uplink,
            bits=uploads.bits,
            energy_budget=uploads.energy_left,
            latency_budget=uploads.latency_left,
            compute_time=uploads.compute_time,
            compute_energy=uploads.compute_energy,
        )

    return policy


def _senders(uplink: Uplink, uploads: Uploads) -> Uplink:
    """Problems without payloads would otherwise set power aside for users who are silent."""
    sending = uploads.bits > 0
    if sending.all():
        return uplink
    signal, interference, noise, max_power = map(
        np.asarray, (uplink.signal, uplink.interference, uplink.noise, uplink.max_power)
    )
    among = interference[np.ix_(sending, sending)]
    return Uplink(signal[sending], among, noise[sending], uplink.bandwidth, max_power[sending])


POWER_POLICIES: dict[str, PowerPolicy] = {
    "max-rounds": _on_remaining_budgets(problems.MaxRounds),
    "balanced-weight": _on_remaining_budgets(problems.BalancedWeight),
    "round-gap": _on_remaining_budgets(problems.RoundGap),
    "min-max-latency": _fastest,
    "weighted-energy-straggler": lambda uplink, uploads: problems.WeightedEnergyStraggler(
        uplink, bits=uploads.bits, compute_time=uploads.compute_time, **_WEIGHTS
    ),
    "weighted-energy-latency": lambda uplink, uploads: problems.WeightedEnergyLatency(
        uplink, bits=uploads.bits, **_WEIGHTS
    ),
    "max-min-rate": lambda uplink, uploads: problems.MaxMinRate(_senders(uplink, uploads)),
    "max-sum-rate": lambda uplink, uploads: problems.MaxSumRate(_senders(uplink, uploads)),
    "max-min-efficiency": lambda uplink, uploads: problems.MaxMinEfficiency(
        _senders(uplink, uploads), circuit_power=_CIRCUIT_POWER
    ),
    "full": lambda uplink, uploads: None,
}

FINISH_TOGETHER = (
    problems.MaxRounds,
    problems.RoundGap,
    problems.MinMaxLatency,
    problems.WeightedEnergyStraggler,
)
