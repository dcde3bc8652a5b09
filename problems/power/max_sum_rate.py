import numpy as np

from problems.base import record
from problems.checks import ONE, PerUser
from problems.language.expressions import Powers
from problems.language.program import Program, maximize
from problems.networks.base import Network
from problems.power.allocation import Reception
from problems.power.base import PowerProblem


@record
class MaxSumRate(PowerProblem[Reception]):
    """Carry the most traffic in total, even if some users get nothing::

        maximize  sum_j weights_j rate_j(powers)

    Mahmoudi (2025), eq. 3.15. The weights default to 1. This problem is not convex.
    """

    maximize = True
    unit = "bit/s"

    uplink: Network
    weights: PerUser = ONE

    def __post_init__(self) -> None:
        if self.weights is None:
            self._store(weights=1.0)
        self._check("weights")
        self._normalize(np.sign(self.weights))

    def program(self) -> Program:
        return maximize((self.weights * Powers(self.uplink).rates).sum())

    def objective(self, solution: Reception) -> float:
        total: float = (self.weights * solution.rates).sum(axis=-1)
        return total
