"""The radio as every power problem sees it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from problems.base import Frozen
from problems.checks import Matrix, PerUser, Vector, number, per_user, read_only, square_gains


@dataclass(frozen=True, eq=False, repr=False)
class Uplink(Frozen):
    """Users who share one channel, behind any linear receiver::

        sinr_j = signal_j powers_j / (sum_i interference[j, i] powers_i + noise_j)
        rate_j = bandwidth log2(1 + sinr_j)

    The row of `interference` is the victim, and its diagonal is self-interference. Gains are linear,
    `max_power` is in watts, and `bandwidth` is in hertz, net of pilots.
    """

    signal: PerUser
    interference: Matrix
    noise: PerUser
    bandwidth: float
    max_power: PerUser

    def __post_init__(self) -> None:
        interference = read_only(square_gains("interference", self.interference))
        users = len(interference)
        self._store(
            signal=per_user("signal", self.signal, users),
            interference=interference,
            noise=per_user("noise", self.noise, users, positive=True),
            bandwidth=number("bandwidth", self.bandwidth, positive=True),
            max_power=per_user("max_power", self.max_power, users, positive=True),
        )

    @classmethod
    def from_gains(
        cls, gains: ArrayLike, *, noise: PerUser, bandwidth: float, max_power: PerUser
    ) -> "Uplink":
        """An interference channel: `gains[j, i]` is the linear gain from user i to user j's receiver."""
        interference = square_gains("gains", gains)
        signal = interference.diagonal().copy()
        np.fill_diagonal(interference, 0)
        return cls(signal, interference, noise, bandwidth, max_power)

    @property
    def users(self) -> int:
        return int(self.signal.shape[-1])

    def sinr(self, powers: ArrayLike) -> Vector:
        """Each user's linear SINR at `powers`, in watts."""
        return self.receive(per_user("powers", powers, self.users))[0]

    def rates(self, powers: ArrayLike) -> Vector:
        """Each user's rate in bit/s at `powers`, in watts."""
        return self.receive(per_user("powers", powers, self.users))[1]

    def receive(self, powers: Vector) -> tuple[Vector, Vector]:
        """SINRs and rates at powers that are already checked."""
        sinr = self.signal * powers / (np.matvec(self.interference, powers) + self.noise)
        return sinr, np.log1p(sinr) * self._rate_per_nat

    @cached_property
    def _rate_per_nat(self) -> Vector:
        return np.asarray(self.bandwidth / math.log(2))[..., None]

    @cached_property
    def relative(self) -> tuple[Matrix, Vector]:
        """Interference and noise at full power, over each victim's own signal at full power."""
        # The row of a user with no signal is not finite. Problems leave such a user out, or refuse it.
        with np.errstate(all="ignore"):
            received = self.signal * self.max_power
            coupling = self.interference * self.max_power
            coupling /= received[:, None]
            return read_only(coupling), read_only(self.noise / received)

    def __repr__(self) -> str:
        return f"Uplink({self.users} users, {self.bandwidth:g} Hz, up to {self.max_power.max():g} W)"
