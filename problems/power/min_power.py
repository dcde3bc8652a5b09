import numpy as np

from problems.base import VALIDITY, record
from problems.checks import PerUser
from problems.language.expressions import Powers
from problems.language.program import Program, minimize
from problems.networks.base import Network
from problems.power.allocation import Reception
from problems.power.base import PowerProblem


@record
class MinPower(PowerProblem[Reception]):
    """Meet every user's SINR target with the least total power::

        minimize   sum_j powers_j
        such that  sinr_j(powers) >= sinr_targets_j

    The targets are linear, not in decibels. A user whose target is 0 is idle.
    """

    unit = "W"

    uplink: Network
    sinr_targets: PerUser

    def __post_init__(self) -> None:
        self._check("sinr_targets")
        self._normalize(np.sign(self.sinr_targets))

    def program(self) -> Program:
        powers = Powers(self.uplink)
        return minimize(powers.sum(), subject_to={"sinr_targets": powers.sinr >= self.sinr_targets})

    def objective(self, solution: Reception) -> float:
        return solution.powers.sum(axis=-1)  # type: ignore[no-any-return]

    def violation(self, solution: Reception) -> str | None:
        short = solution.sinr < self.sinr_targets * (1 - VALIDITY)
        if not short.any():
            return None
        at = np.unravel_index(short.argmax(), short.shape)
        target = np.broadcast_to(self.sinr_targets, short.shape)[at]
        return (
            f"user {at[-1]} has SINR {solution.sinr[at]:.7g}, under its target {target:.7g} in sinr_targets"
        )
