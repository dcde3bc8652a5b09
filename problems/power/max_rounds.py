from numpy.typing import ArrayLike

from problems.power.allocation import BudgetAllocation
from problems.power.budgets import BudgetProblem


class MaxRounds(BudgetProblem[BudgetAllocation]):
    """Train for as many rounds as both budgets allow::

        maximize  min(energy_budget / round energy, latency_budget / round time)
        over      0 <= powers <= max_power

    The objective is not rounded; `solution.rounds` is its floor. This is the goal behind eq. 5.32 of
    Mahmoudi (2025), which the thesis approaches through `BalancedWeight` and `RoundGap`.
    """

    maximize = True

    def evaluate(self, point: ArrayLike) -> BudgetAllocation:
        """Rates, costs and rounds at the given powers, in watts."""
        return BudgetAllocation(*self._spend(point))

    def objective(self, solution: BudgetAllocation) -> float:
        return solution.exact_rounds
