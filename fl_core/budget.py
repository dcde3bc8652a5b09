"""What a run may spend, and what computing costs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fl_core.arrays import FloatArray, IntArray
from fl_core.checks import check_between, check_count

DEFAULT_ROUNDS = 50


@dataclass(frozen=True)
class Budget:
    """Limits on a whole run. A round that would break one is neither applied nor charged."""

    energy: float | None = None
    """Joules, over all users."""
    latency: float | None = None
    """Seconds."""
    rounds: int | None = None
    """50 if neither of the other limits is given."""

    def __post_init__(self) -> None:
        for name, limit in [("the energy budget", self.energy), ("the latency budget", self.latency)]:
            if limit is not None:
                check_between(name, limit)
        if self.rounds is not None:
            check_count("rounds", self.rounds)
        elif self.energy is None and self.latency is None:
            object.__setattr__(self, "rounds", DEFAULT_ROUNDS)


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
