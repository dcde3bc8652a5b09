"""The radio as every power problem sees it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from problems.base import VALIDITY, Frozen, record
from problems.checks import (
    Mask,
    Matrix,
    PerUser,
    Vector,
    frozen_array,
    greatest,
    number,
    per_user,
    read_only,
    real_array,
)
from problems.networks.interference import Interference, Scaled, among, checked, multiply


@record
class Pilots(Frozen):
    """The `share` of all samples that carry pilots, and the watts at which each user sends them.

    Every user with data sends pilots until the round ends. If they are `charged`, their energy counts, and
    the data's counts only for the other samples.
    """

    share: float
    power: PerUser
    charged: bool = False

    def __post_init__(self) -> None:
        self._store(
            share=number("the pilots' share", self.share),
            power=frozen_array("the pilots' power", self.power),
            charged=bool(self.charged),
        )
        if self.share >= 1:
            raise ValueError(f"the pilots' share is {self.share:g}; it must be under 1")

    def __repr__(self) -> str:
        return f"Pilots(share={self.share:g}, up to {self.power.max():g} W, charged={self.charged})"


class Network(Frozen):
    """Users who share one channel, with one power each::

        sinr_j = signal_j powers_j / (sum_i interference[j, i] powers_i + noise_j)
        rate_j = bandwidth log2(1 + sinr_j)

    The row of `interference` is the victim, and its diagonal is self-interference. Gains are linear,
    powers are in watts, and `bandwidth` is in hertz, net of pilots.
    """

    signal: PerUser
    interference: Any
    noise: PerUser
    bandwidth: float
    max_power: PerUser
    pilots: Pilots | None
    users: int
    #: The number of networks in a stack, or None for a single one.
    count: int | None = None
    #: Limits on sums of powers, one a row: ``shared_limits @ powers <= 1``.
    shared_limits: Matrix | None = None
    #: Whether the coefficients depend on the powers.
    adaptive = False
    #: The argument that holds the power limits, after which their prices are named.
    limit_name = "max_power"

    def _check_channel(self) -> None:
        interference = checked("interference", self.interference)
        *stacked, _, users = interference.shape
        count = stacked[0] if stacked else None
        self._store(
            users=users,
            count=count,
            signal=per_user("signal", self.signal, users, count),
            interference=interference,
            noise=per_user("noise", self.noise, users, count, positive=True),
        )
        self._check_band()

    def _check_band(self) -> None:
        bandwidth = number("bandwidth", self.bandwidth, positive=True)
        if not isinstance(self.pilots, Pilots | None):
            raise ValueError(f"pilots is {self.pilots!r}; give None, or Pilots(share, power)")
        pilots = self.pilots or Pilots(0.0, 0.0)
        self._store(
            bandwidth=bandwidth,
            # NumPy multiplies by an array sooner than by a Python number.
            _rate_per_nat=np.array(bandwidth / math.log(2)),
            _whole_band=np.array(bandwidth / (1 - pilots.share)),
            _pilot_power=per_user("the pilots' power", pilots.power, self.users),
        )

    _rate_per_nat: Vector
    _whole_band: Vector
    _pilot_power: Vector

    @property
    def sparse(self) -> bool:
        return not self.adaptive and not isinstance(self.interference, np.ndarray)

    @cached_property
    def charged(self) -> bool:
        """Whether the pilots' energy counts."""
        return self.pilots is not None and self.pilots.charged

    @cached_property
    def pilot_draw(self) -> Vector:
        """The watts that each user's pilots draw, averaged over all samples."""
        return read_only(self._pilot_power * (self.pilots.share if self.pilots else 0.0))

    @property
    def data_share(self) -> float:
        """The share of an upload's time for which its data power is charged."""
        return 1 - self.pilots.share if self.pilots and self.pilots.charged else 1.0

    @property
    def full_power(self) -> Vector:
        """The powers without any power control."""
        return self.max_power

    def loudness(self, powers: Vector) -> Any:
        """The greatest share of any power limit that `powers` use."""
        shares = powers / self.max_power if self.shared_limits is None else powers @ self.shared_limits.T
        return greatest(shares)

    def within_limits(self, powers: Any) -> Vector:
        """A copy of `powers`, cut back if it is only just outside the limits, and refused if further.

        A power under 1e-100 of its limit becomes 0, so that no product of the model underflows.
        """
        limit = self.max_power
        usual = type(powers) is np.ndarray and powers.shape == limit.shape and powers.dtype == limit.dtype
        # The usual case, in the fewest calls: nothing changes, and NaN fails the test.
        clipped = np.fmin(np.fmax(powers, self._whisper), limit) if usual else None
        if clipped is None or clipped.tobytes() != powers.tobytes():
            given = real_array("powers", powers)
            if given.shape not in ((), (self.users,), (self.count or len(np.atleast_1d(given)), self.users)):
                raise ValueError(f"powers has shape {given.shape}, but the network's is {limit.shape}")
            given, limit = np.broadcast_arrays(given, limit)
            clipped = np.clip(given, 0, limit)
            if not (inside := np.abs(given - clipped) <= VALIDITY * limit).all():
                at = np.unravel_index(inside.argmin(), inside.shape)
                raise ValueError(f"power of user {at[-1]} is {given[at]:g} W, outside 0 to {limit[at]:g} W")
            clipped[clipped < self._whisper] = 0
        return clipped if self.shared_limits is None else self._within_shared_limits(clipped)

    def _within_shared_limits(self, powers: Vector) -> Vector:
        raise NotImplementedError

    @cached_property
    def _whisper(self) -> Vector:
        return 1e-100 * self.max_power

    def sinr(self, powers: ArrayLike) -> Vector:
        """Each user's linear SINR at `powers`, in watts. Powers may have a leading axis."""
        return self.receive(self._given(powers))[0]

    def rates(self, powers: ArrayLike) -> Vector:
        """Each user's rate in bit/s."""
        return self.receive(self._given(powers))[1]

    def spectral_efficiency(self, powers: ArrayLike) -> Vector:
        """Each user's bit/s per hertz of the whole band, pilots included."""
        return self.receive(self._given(powers))[2]

    def _given(self, powers: Any) -> Vector:
        count = self.count or (len(powers) if np.ndim(powers) == 2 else None)
        return per_user("powers", powers, self.users, count)

    def receive(self, powers: Vector) -> tuple[Vector, Vector, Vector]:
        """SINRs, rates and spectral efficiencies at powers that are already checked."""
        sinr = self._sinr(powers)
        rates = np.log1p(sinr)
        rates *= self._rate_per_nat
        return sinr, rates, rates / self._whole_band

    def _sinr(self, powers: Vector) -> Vector:
        heard = multiply(self.interference, powers)
        heard += self.noise
        return self.signal * powers / heard

    def frozen(self, powers: ArrayLike) -> "Network":
        """The network whose coefficients stay as they are at `powers`."""
        return self

    @cached_property
    def relative(self) -> tuple[Interference, Vector]:
        """Interference and noise at `max_power`, over each victim's own signal there."""
        # The row of a user with no signal is not finite. Problems leave such a user out, or refuse it.
        with np.errstate(all="ignore"):
            inverse = 1 / (self.signal * self.max_power)
            noise = read_only(self.noise * inverse)
            if self.sparse:
                return Scaled(self.interference, inverse, self.max_power), noise
            coupling = self.interference * self.max_power[..., None, :]
            coupling *= inverse[..., None]
            return read_only(coupling), noise

    def among(self, users: ArrayLike) -> Self:
        """The network of the users in this mask, with the others silent."""
        mask = np.asarray(users)
        if mask.dtype != bool or mask.shape != (self.users,):
            raise ValueError(f"among takes a mask: True or False for each of the {self.users} users")
        if mask.all():
            return self
        pilots = self.pilots and replace(self.pilots, power=self._pilot_power[mask])
        return replace(self, pilots=pilots, **self._among(mask))  # type: ignore[type-var]

    def _among(self, mask: Mask) -> dict[str, Any]:
        vectors = {"signal": self.signal[..., mask], "noise": self.noise[..., mask]}
        return {"interference": among(self.interference, mask), **vectors}
