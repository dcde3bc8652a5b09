"""The data and arithmetic of problems that spend an energy budget and a latency budget."""

from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from problems.base import record
from problems.checks import ZERO, PerUser, Vector, number
from problems.networks.uplink import Uplink
from problems.power.allocation import BudgetAllocation
from problems.power.base import UploadProblem

Outcome = TypeVar("Outcome", bound=BudgetAllocation)


@record
class BudgetProblem(UploadProblem[Outcome]):
    """Rounds that repeat until a budget is spent::

        energy_rounds  = energy_budget / sum_j (energy_j + compute_energy_j)
        latency_rounds = latency_budget / max_j (compute_time_j + latency_j)

    Mahmoudi (2025), eq. 5.32. An idle user sends nothing, but its computation still counts.
    """

    unit = "rounds"

    uplink: Uplink
    bits: PerUser
    energy_budget: float
    latency_budget: float
    compute_time: PerUser = ZERO
    compute_energy: PerUser = ZERO

    def __post_init__(self) -> None:
        self._check("bits", "compute_time", "compute_energy")
        self._store(
            energy_budget=number("energy_budget", self.energy_budget, positive=True),
            latency_budget=number("latency_budget", self.latency_budget, positive=True),
        )
        if not 1e-30 <= self.mean_power <= 1e30:
            raise ValueError(
                f"energy_budget / latency_budget is {self.mean_power:g} W, outside 1e-30 to 1e30. "
                "Check the units: joules and seconds"
            )
        self._normalize(self.bits, self.compute_time)

    @property
    def mean_power(self) -> float:
        """The watts at which both budgets run out together."""
        return self.energy_budget / self.latency_budget

    def _spend(self, point: ArrayLike) -> tuple[Vector, Vector, Vector, Vector, Vector, float, float]:
        upload = self._upload(point)
        latency, energy = upload[3:]
        with np.errstate(divide="ignore"):
            energy_rounds = self.energy_budget / (energy + self.compute_energy).sum(axis=-1)
        return *upload, energy_rounds, self.latency_budget / (self.compute_time + latency).max(axis=-1)


class GapProblem(BudgetProblem[Outcome]):
    """A problem that makes both budgets run out together."""

    def objective(self, solution: Outcome) -> float:
        return abs(solution.energy_rounds - solution.latency_rounds)

    def gap_scale(self, solution: Outcome) -> float:
        # The optimum is often zero, so a gap relative to it would say nothing.
        return solution.exact_rounds
