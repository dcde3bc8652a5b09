"""Fractional power control (Demir, Björnson and Sanguinetti 2021), which needs no solver."""

import numpy as np

from powerctl.radio.arrays import Floats, Mask


def fractional_uplink(gains: Floats, serving: Mask, max_power: Floats, exponent: float) -> Floats:
    """Each user's share of its limit follows its gain to its cluster, raised to `exponent`."""
    shares = _raised(gains, serving, exponent)
    powers: Floats = max_power * (shares / shares.max(axis=-1, keepdims=True))
    return powers


def fractional_downlink(
    gains: Floats, serving: Mask, ap_share: Floats, ap_power: Floats, exponent: float
) -> Floats:
    """For centralized precoders. No AP passes its limit, even if each user put its largest share on it."""
    root = np.sqrt(ap_share.max(axis=0))
    shares = _raised(gains, serving, exponent)
    load = (serving @ (shares * root) / ap_power)[:, None] * serving
    powers: Floats = shares / root / load.max(axis=0, initial=np.finfo(float).tiny)
    return powers


def _raised(gains: Floats, serving: Mask, exponent: float) -> Floats:
    total = (gains * serving).sum(axis=-2)
    if not total.any(axis=-1).all():
        raise ValueError("no user has a path to an AP that serves it")
    raised: Floats = np.power(total, exponent, out=np.zeros_like(total), where=total > 0)
    return raised
