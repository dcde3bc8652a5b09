"""Where the workers stand, and what a message between them costs."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fl_core.arrays import FloatArray
from fl_core.checks import check_between, check_count


@dataclass(frozen=True, eq=False)
class Layout:
    """Worker positions in metres, one row each, with any server at their centroid.

    A message has ``slot`` seconds on ``bandwidth`` hertz of its own, and is sent at the least power that
    Shannon's formula allows under free-space loss::

        energy = slot * distance**2 * noise_density * bandwidth * (2 ** (bits / (slot * bandwidth)) - 1)

    ``noise_density`` is in W/Hz and includes the loss of the first metre. The default is -170 dBm/Hz
    behind 40 dB.
    """

    positions: FloatArray
    bandwidth: float = 1e6
    slot: float = 1e-3
    noise_density: float = 1e-16

    def __post_init__(self) -> None:
        positions = np.array(self.positions, dtype=float)
        if positions.ndim != 2 or not positions.size:
            raise ValueError(
                f"positions needs one row of coordinates per worker, not shape {positions.shape}"
            )
        if not np.isfinite(positions).all():
            raise ValueError("positions must be finite")
        positions.flags.writeable = False
        object.__setattr__(self, "positions", positions)
        for name in ("bandwidth", "slot", "noise_density"):
            check_between(name, getattr(self, name))

    @classmethod
    def scatter(cls, workers: int, side: float = 250.0, seed: int = 0) -> Self:
        """Uniform positions in a square, numbered along a snake so that the default chain has short links."""
        workers = check_count("workers", workers)
        check_between("side", side)
        points = np.random.default_rng(seed).random((workers, 2))
        # Strips of height sqrt(3 / workers) make the snake shortest.
        strip = np.floor(points[:, 1] * max(1, round(math.sqrt(workers / 3))))
        along = np.where(strip % 2 == 0, points[:, 0], -points[:, 0])
        return cls(side * points[np.lexsort((along, strip))])

    @property
    def server_distances(self) -> FloatArray:
        """Metres from each worker to the server."""
        distances: FloatArray = np.linalg.norm(self.positions - self.positions.mean(axis=0), axis=1)
        return distances

    def energy(self, bits: int, distances: ArrayLike) -> float:
        """Joules for one message of ``bits`` over each of the distances."""
        if not np.size(distances):
            return 0.0
        uses = self.slot * self.bandwidth
        try:
            snr = math.expm1(math.log(2) * bits / uses)
        except OverflowError:
            raise ValueError(
                f"no finite power sends {bits:,} bits in {uses:g} symbols: raise the slot or the bandwidth"
            ) from None
        return float(np.square(distances).sum() * self.noise_density * uses * snr)
