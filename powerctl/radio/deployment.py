"""Random placements of users and access points, and the large-scale gains between them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from powerctl.radio.limits import MAX_NODES, positive, whole

AP_HEIGHT = 10.0
GAIN_AT_ONE_METRE_DB = -30.5
LOSS_PER_DECADE_DB = 36.7
SHADOWING_DB = 4.0
SHADOWING_HALF_DISTANCE = 9.0


@dataclass(frozen=True, eq=False)
class Deployment:
    """Where one drop put everything, and the gains that follow.

    Positions are rows of (x, y) in metres, in a square of ``side`` metres whose edges wrap around.
    ``gains_db`` has a row per access point and a column per user.
    """

    user_positions: NDArray[np.float64]
    ap_positions: NDArray[np.float64]
    gains_db: NDArray[np.float64]
    side: float


def deploy(
    users: int = 20, aps: int = 16, side: float = 1000.0, layout: str = "grid", seed: int | None = None
) -> Deployment:
    """Place users uniformly in a wrapped square, under access points on a grid or at random.

    Path loss and shadowing follow the urban microcell model of Demir, Björnson and Sanguinetti (2021).
    """
    users, aps = whole("users", users, most=MAX_NODES), whole("aps", aps, most=MAX_NODES)
    side = positive("side", side)
    if layout not in ("grid", "random"):
        raise ValueError(f"layout must be 'grid' or 'random', not {layout!r}")
    random = np.random.default_rng(None if seed is None else whole("seed", seed, least=0))
    user_positions = random.uniform(0, side, (users, 2))
    ap_positions = _grid(aps, side) if layout == "grid" else random.uniform(0, side, (aps, 2))

    gains_db = _shadowing_db(user_positions, aps, side, random)
    squared_metres = _squared_distances(ap_positions, user_positions, side) + AP_HEIGHT**2
    gains_db += GAIN_AT_ONE_METRE_DB - LOSS_PER_DECADE_DB / 2 * np.log10(squared_metres)
    for array in (user_positions, ap_positions, gains_db):
        array.flags.writeable = False
    return Deployment(user_positions, ap_positions, gains_db, side)


def _grid(aps: int, side: float) -> NDArray[np.float64]:
    """Cell centres, in rows whose lengths differ by at most one, so a prime count still fills the square."""
    rows = math.isqrt(aps)
    lengths = np.diff(np.arange(rows + 1) * aps // rows)
    centres = [((i + 0.5) / n, (row + 0.5) / rows) for row, n in enumerate(lengths) for i in range(n)]
    return side * np.array(centres, dtype=np.float64)


def _squared_distances(
    first: NDArray[np.float64], second: NDArray[np.float64], side: float
) -> NDArray[np.float64]:
    total = np.zeros((len(first), len(second)))
    # Row by row, the temporaries stay in the cache and the peak memory is one matrix.
    for axis in range(2):
        others = np.ascontiguousarray(second[:, axis])
        for row, position in zip(total, first[:, axis], strict=True):
            apart = np.abs(others - position)
            row += np.minimum(apart, side - apart) ** 2
    return total


def _shadowing_db(
    positions: NDArray[np.float64], aps: int, side: float, random: np.random.Generator
) -> NDArray[np.float64]:
    correlation = np.exp2(np.sqrt(_squared_distances(positions, positions, side)) / -SHADOWING_HALF_DISTANCE)
    try:
        factor = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        # In a square of a few tens of metres, wrapped distances give no valid covariance: take the nearest.
        values, vectors = np.linalg.eigh(correlation)
        factor = vectors * np.sqrt(np.maximum(values, 0))
        factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    del correlation
    shadowing: NDArray[np.float64] = random.normal(0, SHADOWING_DB, (aps, len(positions))) @ factor.T
    return shadowing
