"""The uplink of cell-free massive MIMO with maximum-ratio combining."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from powerctl.files.gain_files import GainTable, read_gains
from powerctl.files.units import by_index, check_decibels, gain_matrix
from powerctl.radio.deployment import deploy
from powerctl.radio.limits import positive, whole
from problems.networks.uplink import Uplink

THERMAL_NOISE_DBM_PER_HZ = -174.0


@dataclass(frozen=True, eq=False)
class CellFree:
    """A cell-free radio: it turns large-scale gains into an :class:`~problems.Uplink`.

    Every access point (AP) has ``antennas`` antennas and serves every user. Of each ``coherence``
    samples, ``pilots`` carry pilots, which users send at ``max_power`` watts (a scalar, or one value
    per user). Rates are the use-and-then-forget bound of Mahmoudi (2025), eq. 3.8 to 3.12.
    """

    antennas: int = 4
    pilots: int = 10
    coherence: int = 200
    bandwidth: float = 20e6
    max_power: ArrayLike = 0.1
    noise_figure_db: float = 7.0

    def __post_init__(self) -> None:
        for name in ("antennas", "pilots", "coherence"):
            object.__setattr__(self, name, whole(name, getattr(self, name)))
        positive("bandwidth", self.bandwidth)
        if self.pilots >= self.coherence:
            raise ValueError(
                f"pilots ({self.pilots}) must be fewer than coherence ({self.coherence}), "
                "or no sample is left for data"
            )
        if not 0 <= self.noise_figure_db <= 100:
            raise ValueError(f"noise_figure_db must be from 0 to 100, not {self.noise_figure_db!r}")
        if np.ndim(self.max_power):
            limits = np.asarray(self.max_power).tolist()
            checked = tuple(positive(f"max_power of user {j}", limit) for j, limit in enumerate(limits))
            object.__setattr__(self, "max_power", checked)
        else:
            positive("max_power", np.asarray(self.max_power).item())

    @property
    def noise_dbm(self) -> float:
        """The noise power at one antenna, over the whole bandwidth."""
        return THERMAL_NOISE_DBM_PER_HZ + 10 * math.log10(self.bandwidth) + self.noise_figure_db

    def drop(
        self,
        users: int = 20,
        aps: int = 16,
        side: float = 1000.0,
        layout: str = "grid",
        seed: int | None = None,
    ) -> Uplink:
        """Draw a random network. :func:`deploy` gives its positions and gains for the same arguments."""
        return self.uplink(deploy(users, aps, side, layout, seed).gains_db)

    def uplink(
        self, gains_db: ArrayLike, pilot_index: ArrayLike | None = None, *, over_noise: bool = False
    ) -> Uplink:
        """Build the uplink from gains in dB, a row per AP and a column per user (``-inf``: no path).

        ``pilot_index`` counts from 0, and defaults to :meth:`assign_pilots`. With ``over_noise``, the
        values are gains divided by the noise power in mW, as in the textbook's ``gainOverNoisedB``.
        """
        gains = self._linear(gains_db, over_noise)
        users = gains.shape[1]
        if np.ndim(self.max_power) and np.shape(self.max_power) != (users,):
            raise ValueError(
                f"max_power has shape {np.shape(self.max_power)}, but gains_db has shape {gains.shape}, "
                f"which is {users} users"
            )
        max_power = np.broadcast_to(np.asarray(self.max_power, dtype=np.float64), users)
        assigned = (
            self._assign(gains) if pilot_index is None else self._checked_pilots(pilot_index, gains.shape)
        )
        groups = [np.flatnonzero(assigned == pilot) for pilot in np.unique(assigned)]
        noise = 10 ** (self.noise_dbm / 10 - 3)

        share = gains * (self.pilots * max_power)
        for group in groups:
            share[:, group] /= share[:, group].sum(axis=1, keepdims=True) + noise
        estimates = share * gains
        estimates *= self.antennas
        interference = estimates.T @ gains
        for group in groups:
            contamination = (self.antennas * share[:, group].T @ gains[:, group]) ** 2
            contamination *= max_power[group] / max_power[group, None]
            np.fill_diagonal(contamination, 0)
            interference[np.ix_(group, group)] += contamination
        combined = estimates.sum(axis=0)
        signal = combined**2
        return Uplink(
            signal=signal,
            interference=interference,
            # A user with no path may still sit idle, and an Uplink's noise must be positive.
            noise=noise * np.where(signal > 0, combined, 1),
            bandwidth=self.bandwidth * (1 - self.pilots / self.coherence),
            max_power=self.max_power,
        )

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        variable: str | None = None,
        transpose: bool = False,
        over_noise: bool = False,
    ) -> Uplink:
        """Build the uplink from a gain file. The keywords are those of :func:`read_gains`."""
        return self.uplink_from(
            read_gains(path, variable=variable, transpose=transpose, over_noise=over_noise)
        )

    def uplink_from(self, table: GainTable) -> Uplink:
        """Build the uplink from what :func:`read_gains` returned."""
        if table.pilot_index is not None and (needed := int(table.pilot_index.max()) + 1) > self.pilots:
            raise ValueError(
                f"the file's pilotIndex goes up to {needed}, but the radio has {self.pilots} pilots: "
                f"pass pilots={needed} (--pilots {needed})"
            )
        return self.uplink(table.gains_db, table.pilot_index, over_noise=table.over_noise)

    def assign_pilots(self, gains_db: ArrayLike) -> NDArray[np.int64]:
        """Give each user in turn the pilot that is quietest at its strongest AP (Algorithm 3.1)."""
        return self._assign(self._linear(gains_db, over_noise=False))

    def _linear(self, gains_db: ArrayLike, over_noise: bool) -> NDArray[np.float64]:
        values = gain_matrix(gains_db, by_index("gains_db"))
        check_decibels(values, over_noise, by_index("gains_db"), self.noise_dbm)
        gains = values + (self.noise_dbm if over_noise else 0.0)
        gains *= math.log(10) / 10
        return np.exp(gains, out=gains)

    def _assign(self, gains: NDArray[np.float64]) -> NDArray[np.int64]:
        assigned = np.arange(gains.shape[1], dtype=np.int64)
        strongest = gains.argmax(axis=0)
        for user in range(self.pilots, len(assigned)):
            assigned[user] = np.bincount(assigned[:user], weights=gains[strongest[user], :user]).argmin()
        return assigned

    def _checked_pilots(self, pilot_index: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.int64]:
        index = np.asarray(pilot_index)
        if index.shape != shape[1:]:
            raise ValueError(
                f"pilot_index has shape {index.shape}, but gains_db has shape {shape}: "
                "it needs one pilot per user, and users are the columns"
            )
        if index.dtype.kind not in "iuf":
            raise ValueError("pilot_index must hold whole numbers")
        wrong = ~np.isin(index, np.arange(self.pilots))
        if wrong.any():
            user = int(wrong.argmax())
            raise ValueError(
                f"pilot_index of user {user} is {index[user]:g}, but with pilots={self.pilots} it must be "
                f"a whole number from 0 to {self.pilots - 1}: count from 0, or raise pilots"
            )
        return index.astype(np.int64)
