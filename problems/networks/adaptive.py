"""An uplink whose receiver is built anew for the powers in question."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from problems.base import Frozen, record
from problems.checks import Mask, Matrix, PerUser, Vector, per_user, read_only
from problems.networks.base import Pilots
from problems.networks.uplink import Uplink


class Receiver(Frozen, ABC):
    """A rule that gives an uplink's coefficients for given powers. Subclass it as a frozen dataclass."""

    @property
    @abstractmethod
    def users(self) -> int:
        """How many users it receives."""

    @property
    def best(self) -> bool:
        """Whether `build` gives each user the best SINR within one fixed family of linear receivers.

        Only then can a bound hold for powers and receiver together.
        """
        return False

    @property
    def caveat(self) -> str:
        """Why the receiver isn't `best`, or what a proof with it is limited to. Results repeat it."""
        return ""

    @abstractmethod
    def build(self, powers: Vector) -> tuple[Vector, Matrix, Vector]:
        """The signal, interference and noise of the receiver made for `powers`, of which some may be 0."""


@dataclass(frozen=True, eq=False)
class ReceiverAmong(Receiver):
    """A receiver of which only the users in `mask` ever send."""

    whole: Receiver
    mask: Mask

    @property
    def users(self) -> int:
        return int(self.mask.sum())

    @property
    def best(self) -> bool:
        return self.whole.best

    @property
    def caveat(self) -> str:
        return self.whole.caveat

    def build(self, powers: Vector) -> tuple[Vector, Matrix, Vector]:
        everyone = np.zeros(self.whole.users)
        everyone[self.mask] = powers
        signal, interference, noise = self.whole.build(everyone)
        return signal[self.mask], interference[np.ix_(self.mask, self.mask)], noise[self.mask]


@record
class AdaptiveUplink(Uplink):
    """An uplink whose rates are those of the `receiver` built for the same powers.

    Its `signal`, `interference` and `noise` are those at full power. `frozen` gives them at any other.
    """

    signal: PerUser = field(init=False)
    interference: Any = field(init=False)
    noise: PerUser = field(init=False)
    receiver: Receiver = field(kw_only=True)

    adaptive = True

    def __init__(
        self, receiver: Receiver, bandwidth: float, max_power: ArrayLike, pilots: Pilots | None = None
    ) -> None:
        if not isinstance(receiver, Receiver):
            raise ValueError(f"receiver is a {type(receiver).__name__}; it must subclass Receiver")
        users = receiver.users
        max_power = per_user("max_power", max_power, users, positive=True)
        self._store(receiver=receiver, users=users, bandwidth=bandwidth, max_power=max_power, pilots=pilots)
        self._check_band()

    def __getattr__(self, name: str) -> Any:
        if name in ("signal", "interference", "noise"):
            return getattr(self._at_full_power, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @cached_property
    def _at_full_power(self) -> Uplink:
        return Uplink(*self.receiver.build(self.max_power), self.bandwidth, self.max_power, self.pilots)

    def frozen(self, powers: ArrayLike) -> Uplink:
        """The plain uplink whose receiver stays the one built for `powers`."""
        powers = per_user("powers", powers, self.users)
        key = powers.tobytes()
        if key == self.max_power.tobytes():
            return self._at_full_power
        # A solver, its score and its proof all ask for the same powers in a row, and a build can be slow.
        known, uplink = vars(self).get("_latest", (None, None))
        if key != known:
            uplink = Uplink(*self.receiver.build(powers), self.bandwidth, self.max_power, self.pilots)
            self._store(_latest=(key, uplink))
        return uplink  # type: ignore[no-any-return]

    def _sinr(self, powers: Vector) -> Vector:
        if powers.ndim > 1:
            return np.array([self._sinr(row) for row in powers])
        return self.frozen(powers)._sinr(powers)

    def _among(self, mask: Mask) -> dict[str, Any]:
        return {
            "receiver": ReceiverAmong(self.receiver, read_only(mask.copy())),
            "max_power": self.max_power[mask],
        }

    def __repr__(self) -> str:
        return super().__repr__().replace("Uplink(", f"AdaptiveUplink({type(self.receiver).__name__}, ")
