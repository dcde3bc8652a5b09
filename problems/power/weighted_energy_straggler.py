from problems.base import record
from problems.checks import ZERO, PerUser
from problems.language.program import Program, minimize
from problems.networks.base import Network
from problems.power.allocation import Allocation
from problems.power.base import WeightedProblem, each


@record
class WeightedEnergyStraggler(WeightedProblem):
    """Trade the users' total energy against the time of the slowest one::

        minimize  energy_weight sum_j energy_j + latency_weight max_j (compute_time_j + latency_j)

    Mahmoudi (2025), eq. 5.80.
    """

    uplink: Network
    bits: PerUser
    energy_weight: float
    latency_weight: float
    compute_time: PerUser = ZERO

    def __post_init__(self) -> None:
        self._check("bits", "compute_time")
        self._check_weights()
        self._normalize(self.bits, self.compute_time)

    def program(self) -> Program:
        _, finish, energy = self._costs()
        return minimize(each(self.energy_weight) * energy.sum() + each(self.latency_weight) * finish.max())

    def objective(self, solution: Allocation) -> float:
        energy: float = solution.energy.sum(axis=-1)
        return self.energy_weight * energy + self.latency_weight * solution.duration
