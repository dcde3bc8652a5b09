"""The form in which solvers see a power problem: no units of gain, and no idle users."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from problems.checks import Matrix, Vector, read_only
from problems.networks.uplink import Uplink

# Past 300 dB either way, products of these numbers leave the range of a double.
_EXTREME = 1e30


@dataclass(frozen=True, eq=False)
class Normalized:
    """The active users, with powers as fractions of each one's limit.

    Then ``sinr = fractions / (coupling @ fractions + noise)``, and ``latency = load / log1p(sinr)``.
    """

    coupling: Matrix
    noise: Vector
    #: Seconds that each upload takes at one nat per second and hertz.
    load: Vector
    compute_time: Vector
    max_power: Vector
    #: Which of the uplink's users these are.
    active: NDArray[np.bool_]
    #: No round is shorter than its longest computation, an idle user's included.
    shortest_round: float

    @classmethod
    def of(cls, uplink: Uplink, bits: Vector, compute_time: Vector) -> "Normalized":
        active = bits > 0
        coupling, noise = uplink.relative
        if not active.all():
            coupling = read_only(coupling[np.ix_(active, active)])
        noise = noise[active]
        load = bits[active] * (math.log(2) / uplink.bandwidth)
        for what, values, least in (
            ("noise over signal at full power", noise, 1 / _EXTREME),
            ("interference over signal at full power", coupling.max(axis=1), 0),
            ("bits over bandwidth", load, 1 / _EXTREME),
        ):
            usable = (values >= least) & (values <= _EXTREME)
            if not usable.all():
                index = usable.argmin()
                raise ValueError(
                    f"{what} is {values[index]:g} for user {np.flatnonzero(active)[index]}, outside "
                    "1e-30 to 1e30. Check the units: gains are linear, powers and noise in watts"
                )
        vectors = map(read_only, (noise, load, compute_time[active], uplink.max_power[active]))
        return cls(coupling, *vectors, active, float(compute_time.max()))  # type: ignore[call-arg,arg-type]

    @property
    def users(self) -> int:
        return int(self.noise.shape[-1])

    def powers(self, fractions: Vector) -> Vector:
        """Watts for all of the uplink's users, from the active users' fractions."""
        watts = fractions * self.max_power
        if watts.size == self.active.size:
            return watts
        powers = np.zeros(self.active.shape)
        powers[self.active] = watts.ravel()
        return powers

    def sinr(self, fractions: Vector) -> Vector:
        return fractions / (self.coupling @ fractions + self.noise)

    def latency(self, fractions: Vector) -> Vector:
        return self.load / np.log1p(self.sinr(fractions))

    def duration(self, fractions: Vector) -> float:
        """When the round ends."""
        return max(float((self.compute_time + self.latency(fractions)).max()), self.shortest_round)

    def targets(self, deadline: float) -> Vector:
        """The SINRs at which every user finishes at `deadline`."""
        return np.expm1(self.load / (deadline - self.compute_time))

    def least_fractions(self, deadline: float) -> Vector:
        """The least powers that meet a feasible `deadline`. Everyone then finishes together."""
        targets = self.targets(deadline)
        system = np.eye(self.users) - targets[:, None] * self.coupling
        fractions = np.linalg.solve(system, targets * self.noise)
        # One sweep restores the relative accuracy of powers far below the largest.
        return targets * (self.coupling @ fractions + self.noise)
