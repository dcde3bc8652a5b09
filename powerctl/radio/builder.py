"""One radio with one table of gains, or a stack of them: what an uplink or a downlink is built from."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from powerctl.radio.arrays import Coefficients, Floats, Indices, Mask, blocks, in_threads
from powerctl.radio.clusters import checked_pilots, checked_serving, quietest_pilots, serving_clusters
from powerctl.radio.estimation import Channels
from powerctl.radio.fractional import fractional_downlink, fractional_uplink
from powerctl.radio.limits import check_stack, within
from powerctl.radio.maximum_ratio import ScalarEstimates
from powerctl.radio.moments import Moments
from powerctl.radio.precoding import (
    central_precoding,
    checked_ap_power,
    checked_split,
    local_precoding,
    root_split,
)
from powerctl.radio.receivers import CentralMmse, LocalMmse, Lsfd
from powerctl.radio.settings import RadioSettings
from problems import AdaptiveUplink, Downlink, Pilots, Uplink
from problems.checks import read_only

# The networks that one thread builds at a time: about 1 MB for each of their tables.
_BLOCK_ENTRIES = 2**17


class Links(NamedTuple):
    """Linear gains, with every user's pilot and serving APs settled."""

    gains: Floats
    pilot_index: Indices
    serving: Mask | None
    """None if every AP serves every user."""

    @property
    def served(self) -> Mask:
        return np.ones(self.gains.shape, dtype=np.bool_) if self.serving is None else self.serving


class NetworkBuilder:
    def __init__(
        self,
        radio: RadioSettings,
        gains_db: Floats,
        pilot_index: ArrayLike | None = None,
        serving: ArrayLike | None = None,
        correlation: Any = None,
        over_noise: bool = False,
    ) -> None:
        shape = gains_db.shape
        if gains_db.ndim == 3:
            check_stack(*shape)
        self._radio, self._gains_db, self._correlation = radio, gains_db, correlation
        self._over_noise = over_noise
        self._max_power, self._pilot_power = radio.user_powers(shape)
        self._pilot_index = None if pilot_index is None else checked_pilots(pilot_index, shape, radio.pilots)
        self._serving = None if serving is None else checked_serving(serving, shape)

    def resolve(self, members: slice = slice(None)) -> Links:
        """The links of the network, or of these members of a stack."""
        radio, values = self._radio, self._gains_db[members]
        gains = np.multiply(
            values + radio.noise_dbm if self._over_noise else values, math.log(10) / 10, order="C"
        )
        np.exp(gains, out=gains)
        given = self._pilot_index
        pilot_index = quietest_pilots(gains, radio.pilots) if given is None else given[members]
        if self._serving is not None:
            return Links(gains, pilot_index, self._serving[members])
        return Links(gains, pilot_index, serving_clusters(gains, pilot_index) if radio.clusters else None)

    def uplink(self) -> Uplink:
        radio = self._radio
        bandwidth, pilots = net_of_pilots(radio, self._pilot_power)
        if radio.receiver != "mr":
            return AdaptiveUplink(self._receiver(self.resolve()), bandwidth, self._max_power, pilots)
        if self._correlation is not None:
            coefficients = Lsfd(self._channels(self.resolve()), "equal").build(self._max_power)
        elif self._gains_db.ndim == 2:
            coefficients = self._plain(self.resolve())
        else:
            coefficients = self._stack()
        signal, interference, noise = map(read_only, coefficients)
        return Uplink(signal, interference, noise, bandwidth, self._max_power, pilots)

    def downlink(self, ap_power: ArrayLike, ap_share: ArrayLike | None) -> Downlink:
        if self._gains_db.ndim == 3:
            raise ValueError("downlinks can't be stacked: build each alone, and pass solve_many a list")
        radio, links = self._radio, self.resolve()
        limits = checked_ap_power(ap_power, len(links.gains))
        if radio.receiver in ("mmse", "p-mmse"):
            if ap_share is not None:
                raise ValueError(f"ap_share is for local precoders: {radio.receiver} shares the power itself")
            precoding = central_precoding(*self._central(links).moments(self._max_power))
        else:
            if ap_share is None:
                split = root_split(links.gains, links.served, limits)
            else:
                split = checked_split(ap_share, links.gains, links.served)
            precoding = local_precoding(self._local_combiners(links), split)
        bandwidth, pilots = net_of_pilots(radio, self._pilot_power)
        signal, interference, share = precoding
        return Downlink(signal, interference, radio.noise, bandwidth, share, limits, pilots)

    def fractional(self, exponent: float, downlink: Downlink | None) -> Floats:
        exponent, links = within("exponent", exponent, -2, 2), self.resolve()
        if downlink is None:
            return fractional_uplink(links.gains, links.served, self._max_power, exponent)
        if not isinstance(downlink, Downlink) or downlink.ap_share.shape != links.gains.shape:
            raise ValueError("downlink must be what this radio's downlink() gives for the same gains")
        share, limits = downlink.ap_share, downlink.ap_power
        if self._radio.receiver in ("mmse", "p-mmse"):
            powers = fractional_downlink(links.gains, links.served, share, limits, exponent)
        else:
            powers = root_split(links.gains, links.served, limits).sum(axis=0)
        # Shares of the user's own, or a rounding, may load an AP past its limit.
        return powers / max(float((share @ powers / limits).max()), 1)

    def _estimates(self, links: Links) -> ScalarEstimates:
        radio = self._radio
        energy = radio.pilots * self._pilot_power
        return ScalarEstimates.of(links.gains, links.pilot_index, energy, radio.antennas, radio.noise)

    def _plain(self, links: Links) -> Coefficients:
        return self._estimates(links).coefficients(links.serving)

    def _stack(self) -> Coefficients:
        count, aps, users = self._gains_db.shape
        signal, interference, noise = (np.empty((count, *[users] * axes)) for axes in (1, 2, 1))

        def fill(members: slice) -> None:
            signal[members], interference[members], noise[members] = self._plain(self.resolve(members))

        in_threads(fill, blocks(count, _BLOCK_ENTRIES // (users * max(aps, users))))
        return signal, interference, noise

    def _channels(self, links: Links) -> Channels:
        radio = self._radio
        return Channels(
            links.gains,
            links.served,
            links.pilot_index,
            self._pilot_power,
            radio.pilots,
            radio.antennas,
            radio.noise,
            self._correlation,
        )

    def _local(self, links: Links) -> LocalMmse:
        radio = self._radio
        partial = radio.receiver == "lp-mmse"
        return LocalMmse(self._channels(links), partial, radio.samples, radio.seed, radio.weights)

    def _central(self, links: Links) -> CentralMmse:
        radio = self._radio
        return CentralMmse(self._channels(links), radio.receiver == "p-mmse", radio.samples, radio.seed)

    def _receiver(self, links: Links) -> Lsfd | LocalMmse | CentralMmse:
        if self._radio.receiver == "lsfd":
            return Lsfd(self._channels(links), self._radio.weights)
        return self._central(links) if self._radio.receiver in ("mmse", "p-mmse") else self._local(links)

    def _local_combiners(self, links: Links) -> ScalarEstimates | Moments:
        if self._radio.receiver in ("l-mmse", "lp-mmse"):
            return self._local(links).moments(self._max_power)
        if self._correlation is None:
            return self._estimates(links)
        return Moments.of_maximum_ratio(self._channels(links))


def net_of_pilots(radio: RadioSettings, pilot_power: Floats) -> tuple[float, Pilots]:
    """The bandwidth that is left for data, and the pilots that take the rest."""
    share = radio.pilots / radio.coherence
    return radio.bandwidth * (1 - share), Pilots(share, pilot_power, bool(radio.charge_pilots))
