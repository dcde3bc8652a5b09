"""The correlation between an AP's antennas: the local scattering model, and checks of a user's own."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from powerctl.radio.arrays import Complexes, Floats, blocks
from powerctl.radio.limits import check_matrices, within
from problems.checks import real_array, whole_number

# Beyond 8 deviations a Gaussian holds 1e-15 of its mass.
_DEVIATIONS = 8
# A few minutes of work, and 64 MB for one link's pairs of angles.
_MOST_TERMS, _MOST_ANGLES = 10**11, 4_000_000
# Matrices that were saved in single precision, or to seven digits, still pass.
_ROUNDING = 1e-6


def local_scattering(
    antennas: int,
    azimuth_deg: ArrayLike,
    elevation_deg: ArrayLike,
    angular_spread_deg: float | tuple[float, float],
    antenna_spacing: float = 0.5,
) -> Complexes:
    """Correlation matrices of a line of antennas, with two more axes than the angles have.

    Paths arrive around the given direction with Gaussian deviations of ``angular_spread_deg``: one value,
    or the azimuth's and the elevation's. ``antenna_spacing`` is in wavelengths. The diagonals are 1.
    """
    antennas = whole_number("antennas", antennas)
    spacing = within("antenna_spacing", antenna_spacing, 0, 100)
    azimuth, elevation = np.broadcast_arrays(
        np.radians(real_array("azimuth_deg", azimuth_deg)),
        np.radians(real_array("elevation_deg", elevation_deg)),
    )
    if not np.isfinite(azimuth + elevation).all():
        raise ValueError("azimuth_deg and elevation_deg must be finite")
    check_matrices(azimuth.size, antennas)
    (sideways, first_weights), (upwards, second_weights) = (
        _trapezoid(math.radians(spread), spacing * (antennas - 1)) for spread in spreads(angular_spread_deg)
    )
    angles = len(sideways) * len(upwards)
    if angles > _MOST_ANGLES or angles * antennas * azimuth.size > _MOST_TERMS:
        raise ValueError(
            f"local scattering would sum {angles:,} angles for each of {antennas * azimuth.size:,} antennas "
            f"and links, and the limits are {_MOST_ANGLES:,} angles and {_MOST_TERMS:.0e} terms: "
            "use fewer antennas or links, or a smaller spread or spacing"
        )
    weights = np.outer(first_weights, second_weights).ravel().astype(np.complex128)
    sines = 2 * np.pi * spacing * np.sin(azimuth.reshape(-1, 1) + sideways)
    cosines = np.cos(elevation.reshape(-1, 1) + upwards)
    lags = np.ones((azimuth.size, antennas), dtype=np.complex128)
    for links in blocks(azimuth.size, 2**15 // angles):
        step = np.exp(1j * (sines[links, :, None] * cosines[links, None, :])).reshape(-1, angles)
        phasor = np.ones_like(step)
        for lag in range(1, antennas):
            phasor *= step
            lags[links, lag] = phasor @ weights
    both_ways = np.concatenate([lags[:, :0:-1].conj(), lags], axis=1)
    place = np.arange(antennas)
    return both_ways[:, place - place[:, None] + antennas - 1].reshape(*azimuth.shape, antennas, antennas)


def spreads(angular_spread_deg: Any) -> tuple[float, float]:
    """The azimuth's and the elevation's deviation."""
    values = real_array("angular_spread_deg", angular_spread_deg)
    if values.shape not in ((), (2,)):
        raise ValueError("angular_spread_deg must be one number, or the azimuth's and the elevation's")
    azimuth, elevation = (within("angular_spread_deg", v, 0, 180) for v in np.resize(values, 2).tolist())
    return azimuth, elevation


def _trapezoid(spread: float, aperture: float) -> tuple[Floats, Floats]:
    """Nodes and weights for a Gaussian mean. The step resolves the fastest phase across the array."""
    if spread == 0:
        return np.zeros(1), np.ones(1)
    steps = math.ceil(_DEVIATIONS * (3 * math.pi * aperture * spread + 14) / (2 * math.pi))
    nodes = np.linspace(-_DEVIATIONS, _DEVIATIONS, 2 * steps + 1)
    weights = np.exp(-(nodes**2) / 2)
    return spread * nodes, weights / weights.sum()


def checked_correlation(values: ArrayLike, shape: tuple[int, ...], antennas: int) -> Complexes:
    """An exactly Hermitian, positive semidefinite copy, AP × user × antennas × antennas."""
    check_matrices(math.prod(shape), antennas)
    full = (*shape, antennas, antennas)
    try:
        matrices = np.asarray(values, dtype=np.complex128)
    except (TypeError, ValueError) as error:
        raise ValueError(f"correlation must hold numbers in rows of equal length: {error}") from None
    if matrices.shape not in (full, full[2:]):
        textbook = matrices.shape == (antennas, antennas, *shape)
        raise ValueError(
            f"correlation has shape {matrices.shape}, but with antennas={antennas} it must be {full}, which "
            f"is AP × user × antenna × antenna, or {full[2:]} for every link"
            + (": move the antennas last with correlation.transpose(2, 3, 0, 1)" if textbook else "")
        )
    matrices = np.broadcast_to(matrices, full)

    def refuse(wrong: Any, fault: str, shown: Any = None) -> None:
        if wrong.any():
            ap, user = np.argwhere(wrong)[0]
            text = fault if shown is None else fault.format(shown[ap, user])
            raise ValueError(f"the correlation of AP {ap} and user {user} {text}")

    refuse(~np.isfinite(matrices).all(axis=(2, 3)), "is not finite")
    size = np.abs(matrices).max(axis=(2, 3))
    mirrored = matrices.conj().mT
    skew = np.abs(matrices - mirrored).max(axis=(2, 3))
    refuse(skew > _ROUNDING * size, "is not Hermitian: it is {:.3g} away from its conjugate transpose", skew)
    hermitian: Complexes = np.ascontiguousarray((matrices + mirrored) / 2)
    least = np.linalg.eigvalsh(hermitian)[..., 0]
    scale = antennas * size
    refuse(least < -_ROUNDING * scale, "is not positive semidefinite: it has the eigenvalue {:.3g}", least)
    diagonal = np.einsum("mjaa->mj", hermitian).real / antennas
    refuse(
        (diagonal < 1e-3) | (diagonal > 1e3),
        "has a mean diagonal of {:.3g}, and it should be 1. The gain comes from gains_db alone, "
        "so divide each covariance matrix by its mean diagonal",
        diagonal,
    )
    # A strong link would magnify a rounded eigenvalue below zero into a negative noise power. Those of
    # double precision stay, so that checking a matrix again doesn't change it.
    rounded = least < -1e-13 * scale
    hermitian[rounded] -= least[rounded, None, None] * np.eye(antennas)
    return hermitian
