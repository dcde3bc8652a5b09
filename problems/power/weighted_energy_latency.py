from problems.base import record
from problems.checks import PerUser
from problems.networks.uplink import Uplink
from problems.power.allocation import Allocation
from problems.power.base import RoundProblem


@record
class WeightedEnergyLatency(RoundProblem):
    """Trade the users' total energy against their total upload time::

        minimize  sum_j (energy_weight energy_j + latency_weight latency_j)
        over      0 <= powers <= max_power

    Mahmoudi (2025), eq. 5.34.
    """

    uplink: Uplink
    bits: PerUser
    energy_weight: float
    latency_weight: float

    def __post_init__(self) -> None:
        self._check("bits")
        self._check_weights(self.energy_weight, self.latency_weight)
        self._normalize(self.bits)

    def objective(self, solution: Allocation) -> float:
        energy: float = solution.energy.sum(axis=-1)
        latency: float = solution.latency.sum(axis=-1)
        return self.energy_weight * energy + self.latency_weight * latency
