"""The parts that the named power problems share.

Every formula here and in the problems reduces over the last axis, so it also scores a stack of networks, or
a stack of powers on one network.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from problems.base import Problem
from problems.checks import PerUser, Vector, greatest, per_member, per_user
from problems.language.expressions import Constant, Expression, Powers
from problems.language.printing import brief
from problems.language.program import Program
from problems.networks.base import Network
from problems.normalized import Normalized
from problems.power.allocation import Allocation, Reception

Outcome = TypeVar("Outcome", bound=Reception)

# Sums and products of larger data would overflow.
_LARGEST = 1e100


class PowerProblem(Problem[Outcome]):
    """A choice of powers within a network's limits. On a stack, ``problem[index]`` is one network's."""

    uplink: Network
    #: Who has anything to send, as bits or else as 1 and 0; and each user's computation before it.
    _payload: tuple[Vector, Vector | None]
    #: The arguments that name one number, or one for each network of a stack.
    _scalars: ClassVar[tuple[str, ...]] = ()

    def _check(self, *names: str, infinite: bool = False) -> None:
        """Store the named fields as one checked value per user."""
        network = self.uplink
        if not isinstance(network, Network):
            raise ValueError(
                f"uplink is a {type(network).__name__}, not an Uplink. Build one with "
                "CellFree().uplink(gains_db) or Uplink.from_gains(...)"
            )
        for name in names:
            values = per_user(name, getattr(self, name), network.users, network.count, infinite=infinite)
            if (
                most := values.max(where=values < np.inf, initial=0) if infinite else values.max()
            ) > _LARGEST:
                raise ValueError(f"{name} is {most:g}; the limit is {_LARGEST:g}. Check the units")
            self._store(**{name: values})

    def _normalize(self, bits: Vector | None = None, compute_time: Vector | None = None) -> None:
        """Leave out users with zero `bits`. Problems without payloads count one bit a user."""
        bits = per_user("bits", 1.0, self.uplink.users, self.count) if bits is None else bits
        self._store(_payload=(bits, compute_time))
        if self.count is None:  # A bad member of a stack fails alone, when it is solved.
            if not bits.any():
                raise ValueError(
                    "every user is idle (zero bits, target or weight): there is nothing to solve"
                )
            self.normalized  # noqa: B018  Building it checks the network.

    @cached_property
    def normalized(self) -> Normalized:
        """The solvers' view. An adaptive receiver is frozen at full power in it."""
        return Normalized.of(self.uplink, *self._payload)

    @cached_property
    def count(self) -> int | None:
        return self.uplink.count

    @cached_property
    def sending(self) -> Any:
        """A mask of the users who aren't idle, or True if that is everyone."""
        mask = self._payload[0] > 0
        return True if mask.all() else mask

    def program(self) -> Program:
        """The same problem in the modelling language, as a start for one of your own."""
        raise ValueError(f"{type(self).__name__} minimizes a difference, which no program can state")

    @cached_property
    def statement(self) -> Program:
        """`program()`, built once."""
        return self.program()

    def evaluate(self, point: Any) -> Outcome:
        """Everything that follows from the given powers, in watts. Idle users stay silent."""
        mapped = type(point) is not np.ndarray and isinstance(point, Mapping)
        powers = self.uplink.within_limits(point["powers"] if mapped else point)
        return self.outcome(powers if self.sending is True else powers * self.sending)

    def outcome(self, powers: Vector) -> Outcome:
        """`evaluate` for powers that are taken as they are, even past their limits."""
        return Reception(powers, *self.uplink.receive(powers))  # type: ignore[return-value]

    def on(self, network: Network) -> Self:
        """The same problem on another network with as many users."""
        return replace(self, uplink=network)  # type: ignore[type-var]

    def __getitem__(self, index: Any) -> Self:
        if self.count is None:
            raise TypeError(f"this {type(self).__name__} is on one network, not on a stack")
        parts = {name: one for name, one in self.arguments().items() if isinstance(one, np.ndarray | Network)}
        return replace(self, **{name: one[index] for name, one in parts.items()})  # type: ignore[index,type-var]

    def __repr__(self) -> str:
        shown = (
            f"{name}={brief(one) if isinstance(one, np.ndarray) else one}"
            for name, one in self.arguments().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def each(number: Any) -> Any:
    """A number, or one for each network of a stack, as a constant of a program."""
    return number[:, None] if np.ndim(number) else number


class UploadProblem(PowerProblem[Outcome]):
    """A power problem in which each user uploads `bits`, perhaps after computing."""

    bits: PerUser

    def outcome(self, powers: Vector) -> Outcome:
        return Allocation(*self._upload(powers))  # type: ignore[return-value]

    def _upload(self, powers: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector, Any]:
        sinr, rates, efficiency = self.uplink.receive(powers)
        if rates.item(rates.argmin()) > 0:
            latency = self.bits / rates
            energy, duration = powers * latency, greatest(self.finish(latency))
            pilots = self._pilot_draw * (duration[:, None] if duration.ndim else duration)
        else:
            # A silent user spends nothing. It takes no time if it is idle, and never finishes otherwise.
            latency = np.divide(self.bits, rates, out=np.zeros_like(rates), where=rates > 0)
            energy, latency = powers * latency, np.where((rates > 0) | (self.bits == 0), latency, np.inf)
            duration = self.finish(latency).max(-1)
            pilots = self._pilot_draw * np.where(self._pilot_draw > 0, duration[..., None], 0)
        if self.uplink.charged:
            energy = self.uplink.data_share * energy + pilots
        return powers, sinr, rates, efficiency, latency, energy, pilots, duration

    def finish(self, latency: Vector) -> Vector:
        """When each user is done."""
        return latency if self._computing is None else self._computing + latency

    @cached_property
    def _computing(self) -> Vector | None:
        seconds = self._payload[1]
        return seconds if seconds is not None and seconds.any() else None

    @cached_property
    def _pilot_draw(self) -> Vector:
        return self.uplink.pilot_draw * self.sending  # type: ignore[no-any-return]

    def _costs(self) -> tuple[Expression, Expression, Expression]:
        """Each user's upload time, the time when it is done, and its upload's energy."""
        powers = Powers(self.uplink)
        latency = Constant(self.bits) / powers.rates
        finish, energy = latency if self._computing is None else latency + self._computing, powers * latency
        if self.uplink.charged:
            energy = self.uplink.data_share * energy + finish.max() * self._pilot_draw
        return latency, finish, energy


class WeightedProblem(UploadProblem[Allocation]):
    """A trade of one round's energy against its time."""

    energy_weight: float
    latency_weight: float
    _scalars = ("energy_weight", "latency_weight")

    def _check_weights(self) -> None:
        self._store(**{name: per_member(name, getattr(self, name), self.count) for name in self._scalars})
        if not np.all(self.latency_weight):
            raise ValueError(
                "latency_weight is 0: energy alone has no minimizer, because it keeps falling as the powers "
                "tend to zero and the uploads never end. Give a positive latency_weight"
            )
