"""What a choice of powers leads to. Arrays have one entry per user."""

import math
from dataclasses import dataclass

import numpy as np

from problems.checks import Vector


@dataclass(slots=True, eq=False)
class Reception:
    """Powers in watts, linear SINRs, and rates in bit/s."""

    powers: Vector
    sinr: Vector
    rates: Vector


@dataclass(slots=True, eq=False)
class Allocation(Reception):
    """Adds each upload's `latency` in seconds and `energy` in joules, computation left out."""

    latency: Vector
    energy: Vector


@dataclass(slots=True, eq=False)
class BudgetAllocation(Allocation):
    """Adds how many such rounds each budget pays for, not rounded, computation included."""

    energy_rounds: float
    latency_rounds: float

    @property
    def exact_rounds(self) -> float:
        """The rounds that both budgets pay for, not rounded."""
        return np.minimum(self.energy_rounds, self.latency_rounds)  # type: ignore[no-any-return]

    @property
    def rounds(self) -> int:
        """The whole rounds that both budgets pay for."""
        return math.floor(self.exact_rounds)


@dataclass(slots=True, eq=False)
class BalancedAllocation(BudgetAllocation):
    """Adds `theta`, the latency weight over the energy weight, in watts. It may be infinite."""

    theta: float
