from dataclasses import dataclass

import numpy as np

from problems.checks import PerUser
from problems.networks.uplink import Uplink
from problems.power.allocation import Allocation
from problems.power.base import RoundProblem


@dataclass(frozen=True, eq=False, repr=False)
class MinMaxLatency(RoundProblem):
    """Finish the round's slowest upload as early as possible::

        minimize  max_j (compute_time_j + bits_j / rate_j(powers))   over  0 <= powers <= max_power

    Mahmoudi (2025), eq. 5.58.
    """

    unit = "s"

    uplink: Uplink
    bits: PerUser
    compute_time: PerUser = 0.0

    def __post_init__(self) -> None:
        self._check("bits", "compute_time")
        self._normalize(self.bits, self.compute_time)

    def objective(self, solution: Allocation) -> float:
        return np.maximum.reduce(self.compute_time + solution.latency, -1)  # type: ignore[no-any-return]
