import numpy as np

from problems.base import VALIDITY, record
from problems.checks import PerUser
from problems.networks.uplink import Uplink
from problems.power.allocation import Reception
from problems.power.base import RateProblem


@record
class MinPower(RateProblem):
    """Meet every user's SINR target with the least total power::

        minimize   sum_j powers_j   over  0 <= powers <= max_power
        such that  sinr_j(powers) >= sinr_targets_j

    The targets are linear, not in decibels. A user whose target is 0 is idle.
    """

    unit = "W"

    uplink: Uplink
    sinr_targets: PerUser

    def __post_init__(self) -> None:
        self._check("sinr_targets")
        self._normalize(np.sign(self.sinr_targets))

    def objective(self, solution: Reception) -> float:
        return float(solution.powers.sum())

    def violation(self, solution: Reception) -> str | None:
        short = solution.sinr < self.sinr_targets * (1 - VALIDITY)
        if not short.any():
            return None
        user = short.argmax()
        return (
            f"user {user} has SINR {solution.sinr[user]:.7g}, under its target {self.sinr_targets[user]:.7g}"
        )
