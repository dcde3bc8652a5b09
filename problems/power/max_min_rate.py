from problems.base import record
from problems.checks import least
from problems.language.expressions import Powers
from problems.language.program import Program, maximize
from problems.networks.base import Network
from problems.power.allocation import Reception
from problems.power.base import PowerProblem


@record
class MaxMinRate(PowerProblem[Reception]):
    """Give the worst user the best rate::

        maximize  min_j rate_j(powers)

    Mahmoudi (2025), eq. 3.14.
    """

    maximize = True
    unit = "bit/s"

    uplink: Network

    def __post_init__(self) -> None:
        self._check()
        self._normalize()

    def program(self) -> Program:
        return maximize(Powers(self.uplink).rates.min())

    def objective(self, solution: Reception) -> float:
        return least(solution.rates)  # type: ignore[no-any-return]
