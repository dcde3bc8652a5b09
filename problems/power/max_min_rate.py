from problems.base import record
from problems.networks.uplink import Uplink
from problems.power.allocation import Reception
from problems.power.base import RateProblem


@record
class MaxMinRate(RateProblem):
    """Give the worst user the best rate::

        maximize  min_j rate_j(powers)   over  0 <= powers <= max_power

    Mahmoudi (2025), eq. 3.14.
    """

    maximize = True
    unit = "bit/s"

    uplink: Uplink

    def __post_init__(self) -> None:
        self._check()
        self._normalize()

    def objective(self, solution: Reception) -> float:
        worst: float = solution.rates.min(axis=-1)
        return worst
