import numpy as np

from problems.base import record
from problems.checks import ZERO, PerUser
from problems.networks.uplink import Uplink
from problems.power.allocation import Allocation
from problems.power.base import RoundProblem


@record
class MinMaxLatency(RoundProblem):
    """Finish the round's slowest upload as early as possible::

        minimize  max_j (compute_time_j + bits_j / rate_j(powers))   over  0 <= powers <= max_power

    Mahmoudi (2025), eq. 5.58.
    """

    unit = "s"

    uplink: Uplink
    bits: PerUser
    compute_time: PerUser = ZERO

    def __post_init__(self) -> None:
        self._check("bits", "compute_time")
        self._normalize(self.bits, self.compute_time)

    def objective(self, solution: Allocation) -> float:
        return np.maximum.reduce(self.compute_time + solution.latency, -1)  # type: ignore[no-any-return]
