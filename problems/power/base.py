"""The parts that power problems share.

Every formula here and in the problems reduces over the last axis, so it also scores a whole stack of
problems at once (see `problems.stacking`).
"""

from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from problems.base import VALIDITY, Problem
from problems.checks import PerUser, Vector, number, per_user, real_array
from problems.networks.uplink import Uplink
from problems.normalized import Normalized
from problems.power.allocation import Allocation, Reception

Outcome = TypeVar("Outcome", bound=Reception)


class PowerProblem(Problem[Outcome]):
    """A choice of powers, ``0 <= powers <= max_power``, on an uplink."""

    uplink: Uplink
    normalized: Normalized

    def _check(self, *names: str) -> None:
        """Store the named fields as one checked value per user."""
        if not isinstance(self.uplink, Uplink):
            raise ValueError(
                f"uplink is a {type(self.uplink).__name__}, not an Uplink. Build one with "
                "CellFree().uplink(gains_db) or Uplink.from_gains(...)"
            )
        self._store(**{name: per_user(name, getattr(self, name), self.uplink.users) for name in names})

    def _normalize(self, bits: Vector | None = None, compute_time: Vector | None = None) -> None:
        """Leave out users with zero `bits`. Problems without payloads count one bit a user."""
        users = self.uplink.users
        bits = np.ones(users) if bits is None else bits
        if not bits.any():
            raise ValueError("every user is idle (zero bits, target or weight): there is nothing to solve")
        unheard = (bits > 0) & (self.uplink.signal == 0)
        if unheard.any():
            raise ValueError(
                f"user {unheard.argmax()} has no signal (its gain is 0), so no power gives it a rate. "
                "Remove the user, or make it idle with zero bits"
            )
        compute_time = np.zeros(users) if compute_time is None else compute_time
        self._store(normalized=Normalized.of(self.uplink, bits, compute_time))

    def _checked_powers(self, powers: ArrayLike) -> Vector:
        """A copy of `powers`, clipped if it is only just outside its limits. Idle users stay silent."""
        limit = self.uplink.max_power
        if type(powers) is np.ndarray and powers.shape == limit.shape and powers.dtype == limit.dtype:
            clipped = np.minimum(powers, limit)
            # The usual case, in the fewest calls: nobody is silent, and NaN fails the test.
            if clipped[clipped > 0.0].tobytes() == powers.tobytes() and self._all_active():
                return clipped
        given = real_array("powers", powers)
        if given.shape not in ((), limit.shape):
            raise ValueError(f"powers has shape {given.shape}, but the network's is {limit.shape}")
        given = np.broadcast_to(given, limit.shape)
        clipped = np.clip(given, 0, limit)
        inside = np.abs(given - clipped) <= VALIDITY * limit
        if not inside.all():
            at = np.unravel_index(inside.argmin(), inside.shape)
            raise ValueError(f"power of user {at[-1]} is {given[at]:g} W, outside 0 to {limit[at]:g} W")
        return clipped * self.normalized.active

    def _all_active(self) -> bool:
        return self.normalized.noise.size == self.normalized.active.size

    def __repr__(self) -> str:
        shown = (f"{field.name}={_brief(getattr(self, field.name))}" for field in fields(self))  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    return f"{value.flat[0]:g}" if np.ptp(value) == 0 else np.array2string(value, threshold=6, separator=", ")


class RateProblem(PowerProblem[Reception]):
    """A power problem without payloads."""

    def evaluate(self, point: ArrayLike) -> Reception:
        """SINRs and rates at the given powers, in watts."""
        powers = self._checked_powers(point)
        return Reception(powers, *self.uplink.receive(powers)[:2])


class UploadProblem(PowerProblem[Outcome]):
    """A power problem in which each user uploads `bits`."""

    bits: PerUser

    def _upload(self, point: ArrayLike) -> tuple[Vector, Vector, Vector, Vector, Vector]:
        powers = self._checked_powers(point)
        sinr, rates, _ = self.uplink.receive(powers)
        if np.count_nonzero(rates) == rates.size:
            latency = self.bits / rates
            return powers, sinr, rates, latency, powers * latency
        # A silent user spends nothing. It takes no time if it is idle, and never finishes otherwise.
        latency = np.divide(self.bits, rates, out=np.zeros_like(rates), where=rates > 0)
        return (
            powers,
            sinr,
            rates,
            np.where((rates > 0) | (self.bits == 0), latency, np.inf),
            powers * latency,
        )


class RoundProblem(UploadProblem[Allocation]):
    """A problem about the cost of one round."""

    def evaluate(self, point: ArrayLike) -> Allocation:
        """Rates, latency and energy at the given powers, in watts."""
        return Allocation(*self._upload(point))

    def _check_weights(self, energy_weight: float, latency_weight: float) -> None:
        self._store(
            energy_weight=number("energy_weight", energy_weight),
            latency_weight=number("latency_weight", latency_weight),
        )
        if latency_weight == 0:
            raise ValueError(
                "latency_weight is 0: energy alone has no minimizer, because it keeps falling as the powers "
                "tend to zero and the uploads never end. Give a positive latency_weight"
            )
