from problems.base import record
from problems.checks import PerUser
from problems.language.program import Program, minimize
from problems.networks.base import Network
from problems.power.allocation import Allocation
from problems.power.base import WeightedProblem, each


@record
class WeightedEnergyLatency(WeightedProblem):
    """Trade the users' total energy against their total upload time::

        minimize  sum_j (energy_weight energy_j + latency_weight latency_j)

    Mahmoudi (2025), eq. 5.34.
    """

    uplink: Network
    bits: PerUser
    energy_weight: float
    latency_weight: float

    def __post_init__(self) -> None:
        self._check("bits")
        self._check_weights()
        self._normalize(self.bits)

    def program(self) -> Program:
        latency, _, energy = self._costs()
        return minimize((each(self.energy_weight) * energy + each(self.latency_weight) * latency).sum())

    def objective(self, solution: Allocation) -> float:
        energy: float = solution.energy.sum(axis=-1)
        latency: float = solution.latency.sum(axis=-1)
        return self.energy_weight * energy + self.latency_weight * latency
