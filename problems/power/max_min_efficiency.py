from problems.base import record
from problems.checks import PerUser
from problems.networks.uplink import Uplink
from problems.power.allocation import Reception
from problems.power.base import RateProblem


@record
class MaxMinEfficiency(RateProblem):
    """Give the least efficient user the most bits per joule::

        maximize  min_j rate_j(powers) / (powers_j + circuit_power_j)   over  0 <= powers <= max_power

    A baseline of Mahmoudi (2025). The answer depends heavily on `circuit_power`, in watts: always state it.
    """

    maximize = True
    unit = "bit/J"

    uplink: Uplink
    circuit_power: PerUser

    def __post_init__(self) -> None:
        self._check("circuit_power")
        if not self.circuit_power.all():
            raise ValueError(
                f"circuit_power of user {self.circuit_power.argmin()} is 0: efficiency then keeps rising as "
                "the power tends to zero, and has no maximizer. Give a positive circuit_power"
            )
        self._normalize()

    def objective(self, solution: Reception) -> float:
        worst: float = (solution.rates / (solution.powers + self.circuit_power)).min(axis=-1)
        return worst
