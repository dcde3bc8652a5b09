"""What a run may spend, and what computing costs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fl_core.arrays import FloatArray, IntArray
from fl_core.checks import check_between, store_count

DEFAULT_ROUNDS = 50
# A user beside an access point can outlast the others a thousandfold, and would train on alone for hours.
BATTERY_ROUNDS = 1000


@dataclass(frozen=True)
class Budget:
    """Limits on a whole run. A round that would break one is neither applied nor charged."""

    energy: float | None = None
    """Joules, over all users."""
    latency: float | None = None
    """Seconds."""
    rounds: int | None = None
    """Without any limit, the scheme's own number: 50 for FedAvg. With batteries alone, 1,000."""
    batteries: ArrayLike | None = None
    """Each user's own joules, or one value for all. A user who can't pay for a round leaves the run."""

    def __post_init__(self) -> None:
        for name, limit in [("the energy budget", self.energy), ("the latency budget", self.latency)]:
            if limit is not None:
                check_between(name, limit)
        if self.rounds is not None:
            store_count(self, "rounds")
        if self.batteries is not None:
            for value in np.ravel(self.batteries).tolist():
                check_between("a battery", value)

    def limited(self, rounds: int | None = DEFAULT_ROUNDS) -> "Budget":
        """This budget, with a limit on the rounds if nothing else would end the run in good time."""
        if rounds is None or any(limit is not None for limit in (self.energy, self.latency, self.rounds)):
            return self
        return replace(self, rounds=rounds if self.batteries is None else max(rounds, BATTERY_ROUNDS))

    def charges(self, users: int) -> FloatArray | None:
        """Each user's battery at the start, in joules."""
        if self.batteries is None:
            return None
        if np.shape(self.batteries) not in [(), (users,)]:
            raise ValueError(
                f"batteries has the shape {np.shape(self.batteries)}, but there are {users} users"
            )
        return np.full(users, self.batteries, dtype=np.float64)


@dataclass(frozen=True)
class Computation:
    """The cost of local training, with the values of Mahmoudi (2025). Each may be given per user.

    One sample in one step takes ``cycles / frequency`` seconds, and
    ``capacitance * cycles * frequency**2`` joules.
    """

    cycles: ArrayLike = 20_000
    frequency: ArrayLike = 2e9
    capacitance: ArrayLike = 1e-28

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            for value in np.ravel(values).tolist():
                check_between(name, value)

    def cost(self, samples: IntArray) -> tuple[FloatArray, FloatArray]:
        """Each user's seconds and joules, for the samples that it went through in all of its steps."""
        for name, values in vars(self).items():
            if np.shape(values) not in [(), samples.shape]:
                raise ValueError(
                    f"{name} has the shape {np.shape(values)}, but there are {len(samples)} users"
                )
        cycles, frequency, capacitance = (np.asarray(values, dtype=float) for values in vars(self).values())
        return samples * cycles / frequency, samples * cycles * capacitance * frequency**2
