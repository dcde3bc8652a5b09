import math

from numpy.typing import ArrayLike

from problems.checks import Vector, number
from problems.power.allocation import BalancedAllocation
from problems.power.budgets import GapProblem
from problems.power.weighted_energy_latency import WeightedEnergyLatency


class BalancedWeight(GapProblem[BalancedAllocation]):
    """Choose the weight at which both budgets last equally long::

        minimize   |energy_rounds - latency_rounds|   over  theta > 0
        where      the powers solve WeightedEnergyLatency at latency_weight / energy_weight = theta

    Mahmoudi (2025), eq. 5.37. It is the best over `theta` only; `MaxRounds` is the best over all powers.
    """

    def weighted(self, theta: float) -> WeightedEnergyLatency:
        """The problem that the powers solve at `theta`, which may be infinite."""
        # Checking the network again for every weight would cost more than solving it.
        problem = object.__new__(WeightedEnergyLatency)
        problem._store(uplink=self.uplink, bits=self.bits, normalized=self.normalized)
        problem._check_weights(*((0.0, 1.0) if theta == math.inf else (1.0, theta)))
        return problem

    def evaluate(self, point: tuple[ArrayLike, float]) -> BalancedAllocation:
        """Rates, costs and rounds at a pair ``(powers, theta)``."""
        if not isinstance(point, tuple) or len(point) != 2:
            raise ValueError("a point of BalancedWeight is the pair (powers, theta)")
        powers, theta = point
        if theta != math.inf:
            theta = number("theta", theta, positive=True)
        return BalancedAllocation(*self._spend(powers), theta)

    def nested(self, solution: BalancedAllocation) -> tuple[WeightedEnergyLatency, Vector]:
        return self.weighted(solution.theta), solution.powers
