import numpy as np
from numpy.typing import ArrayLike

from problems.base import VALIDITY
from problems.power.allocation import BudgetAllocation
from problems.power.budgets import GapProblem


class RoundGap(GapProblem[BudgetAllocation]):
    """Make both budgets last equally long, with nobody finishing early::

        minimize   |energy_rounds - latency_rounds|   over  0 <= powers <= max_power
        such that  every user with bits finishes when the round ends

    Mahmoudi (2025), eq. 5.46, with 5.46d held tight: without that, wasting both budgets closes the gap too.
    """

    def evaluate(self, point: ArrayLike) -> BudgetAllocation:
        """Rates, costs and rounds at the given powers, in watts."""
        return BudgetAllocation(*self._spend(point))

    def violation(self, solution: BudgetAllocation) -> str | None:
        finish = self.compute_time + solution.latency
        end = finish.max(axis=-1, keepdims=True)
        early = self.normalized.active & (finish < end * (1 - VALIDITY))
        if not early.any():
            return None
        at = np.unravel_index(early.argmax(), early.shape)
        return (
            f"user {at[-1]} finishes at {finish[at]:.7g} s, before the round ends at {end[at[:-1]][0]:.7g} s"
        )
