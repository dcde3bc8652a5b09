"""Checks that a table of gains is in decibels, with the likely cause when it is not."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from powerctl.radio.limits import MAX_NODES

STRONGEST_GAIN_DB = -20.0
# Below this, even the best link has an SNR under -30 dB at 100 mW, so the table holds plain gains.
WEAKEST_BEST_GAIN_OVER_NOISE_DB = -50.0

Locate = Callable[[int, int], str]


def by_index(name: str) -> Locate:
    return lambda row, column: f"{name}[{row}, {column}]"


def check_shape(shape: tuple[int, ...], name: str = "the table of gains") -> None:
    """Refuse anything but a matrix within the size limit."""
    if len(shape) != 2 or 0 in shape:
        raise ValueError(
            f"{name} must be a matrix with a row per AP and a column per user, but its shape is {shape}"
        )
    if max(shape) > MAX_NODES:
        raise ValueError(
            f"{name} is {shape[0]:,} × {shape[1]:,}, and the limit is {MAX_NODES:,} APs or users"
        )


def gain_matrix(values: ArrayLike, locate: Locate) -> NDArray[np.float64]:
    """Return ``values`` as a real matrix with no holes. ``-inf`` stands for a link with no path."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError("gains_db must be a matrix, but its rows differ in length") from None
    check_shape(array.shape)
    if array.dtype.kind == "c":
        raise ValueError("the gains are complex: convert channel coefficients h with 10 log10(mean |h|²)")
    try:
        gains = np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the gains must be numbers: {error}") from None
    holes = ~(gains < np.inf)
    if holes.any():
        ap, user = divmod(int(holes.argmax()), gains.shape[1])
        raise ValueError(
            f"{locate(ap, user)} is {gains[ap, user]}: give a gain in dB, or -inf for a link with no path"
        )
    return gains


def check_decibels(
    gains: NDArray[np.float64], over_noise: bool, locate: Locate, noise_dbm: float = -np.inf
) -> None:
    """Refuse values that cannot be gains in dB or, with ``over_noise``, gains over the noise in mW."""
    ap, user = divmod(int(gains.argmax()), gains.shape[1])
    strongest = float(gains[ap, user])
    found = f"{locate(ap, user)} is {strongest:g}"
    if strongest == -np.inf:
        raise ValueError("every gain is -inf dB, so no user has a path to any AP")
    # With or without the noise in them, linear values are all non-negative and usually tiny.
    if gains.min() >= 0 and strongest < 1:
        raise ValueError(f"{found}, which looks like a linear gain: convert to dB with 10 log10(gain)")
    if over_noise:
        if strongest + noise_dbm > STRONGEST_GAIN_DB:
            raise ValueError(
                f"{found}, too high for a gain over noise in dB per mW. If the values are path losses, "
                "negate them and leave out over_noise=True (--over-noise); if linear, convert them to dB"
            )
        if strongest < WEAKEST_BEST_GAIN_OVER_NOISE_DB:
            raise ValueError(
                f"the strongest value, {strongest:g}, is too low for a gain over noise in dB per mW. "
                "These look like plain gains: leave out over_noise=True (--over-noise)"
            )
    elif strongest > STRONGEST_GAIN_DB:
        raise ValueError(f"{found}, but no real gain is above {STRONGEST_GAIN_DB:g} dB. {_cure(gains)}")


def _cure(gains: NDArray[np.float64]) -> str:
    finite = gains[np.isfinite(gains)]
    if finite[finite != 0].max(initial=-np.inf) <= STRONGEST_GAIN_DB:
        return "If 0 marks a link with no path, write -inf there"
    if np.median(finite) > 40:
        return "These look like path losses: negate them"
    if np.median(finite) < -70:
        return "The other values look right, so check this one for a lost sign or digit"
    return (
        "These look like gains over noise (the textbook's gainOverNoisedB): "
        "pass over_noise=True (--over-noise)"
    )
