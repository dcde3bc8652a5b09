from problems.base import record
from problems.checks import ZERO, PerUser
from problems.networks.uplink import Uplink
from problems.power.allocation import Allocation
from problems.power.base import RoundProblem


@record
class WeightedEnergyStraggler(RoundProblem):
    """Trade the users' total energy against the time of the slowest one::

        minimize  energy_weight sum_j energy_j + latency_weight max_j (compute_time_j + latency_j)
        over      0 <= powers <= max_power

    Mahmoudi (2025), eq. 5.80.
    """

    uplink: Uplink
    bits: PerUser
    energy_weight: float
    latency_weight: float
    compute_time: PerUser = ZERO

    def __post_init__(self) -> None:
        self._check("bits", "compute_time")
        self._check_weights(self.energy_weight, self.latency_weight)
        self._normalize(self.bits, self.compute_time)

    def objective(self, solution: Allocation) -> float:
        energy: float = solution.energy.sum(axis=-1)
        duration: float = (self.compute_time + solution.latency).max(axis=-1)
        return self.energy_weight * energy + self.latency_weight * duration
