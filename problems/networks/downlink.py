"""The downlink, in which each access point has a power limit."""

from functools import cached_property
from typing import Any

import numpy as np

from problems.base import VALIDITY, record
from problems.checks import Mask, PerUser, Vector, frozen_array, read_only, real_array
from problems.networks.base import Network, Pilots


@record
class Downlink(Network):
    """Access points (APs) that send to the users through fixed precoders, with one power per user::

        sinr_j = signal_j powers_j / (sum_i interference[j, i] powers_i + noise_j)
        ap_share @ powers <= ap_power

    `ap_share` is AP × user: the share of each user's power that each AP radiates, so each column sums to 1.
    `ap_power` is one limit in watts, or one per AP. `max_power` is the most that a user could get alone.
    """

    signal: PerUser
    interference: Any
    noise: PerUser
    bandwidth: float
    ap_share: Any
    ap_power: Any
    pilots: Pilots | None = None

    limit_name = "ap_power"

    def __post_init__(self) -> None:
        self._check_channel()
        if self.count or self.sparse:
            raise ValueError("a Downlink is one dense network. Build one for each, and solve them as a list")
        share, limit = frozen_array("ap_share", self.ap_share), real_array("ap_power", self.ap_power)
        if share.ndim != 2 or share.shape[1] != self.users:
            raise ValueError(f"ap_share has shape {share.shape}; it must be APs × {self.users} users")
        if not (valid := (share >= 0).all(axis=0) & (abs(share.sum(axis=0) - 1) <= 1e-6)).all():
            user = valid.argmin()
            raise ValueError(
                f"ap_share of user {user} sums to {share[:, user].sum():g}, and its least entry is "
                f"{share[:, user].min():g}. Each column must hold shares of at least 0 that sum to 1"
            )
        if limit.shape not in ((), share.shape[:1]) or not (np.isfinite(limit) & (limit > 0)).all():
            raise ValueError(
                f"ap_power must be finite and positive: one value, or one for each of {len(share)} APs"
            )
        limit = read_only(np.full(len(share), limit))
        rows = read_only(share / limit[:, None])
        self._store(
            ap_share=share, ap_power=limit, shared_limits=rows, max_power=read_only(1 / rows.max(axis=0))
        )

    @cached_property
    def full_power(self) -> Vector:
        """Equal powers, as large as the busiest AP allows."""
        return read_only(np.full(self.users, 1 / self.loudness(np.ones(self.users))))

    def _within_shared_limits(self, powers: Vector) -> Vector:
        used = powers @ self.ap_share.T / self.ap_power
        if (most := used.max(axis=-1, keepdims=True)).max() > 1 + VALIDITY:
            ap = used.argmax() % len(self.ap_power)
            watts = most.max() * self.ap_power[ap]
            raise ValueError(
                f"AP {ap} would send {watts:.7g} W, over its ap_power of {self.ap_power[ap]:g} W"
            )
        # A few ulps more, so that no way of summing the shares passes a limit.
        return powers / np.where(most > 1 - 1e-15, most * (1 + 2e-15), 1)

    def _among(self, mask: Mask) -> dict[str, Any]:
        return {**super()._among(mask), "ap_share": self.ap_share[:, mask]}

    def __repr__(self) -> str:
        aps = f"{len(self.ap_power)} APs of up to {self.ap_power.max():g} W"
        return f"Downlink({self.users} users, {self.bandwidth:g} Hz, {aps})"
