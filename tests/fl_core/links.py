"""A link simple enough to check by hand."""

import numpy as np

from fl_core import Channel, Delivery


class FixedRates(Channel):
    """Each user sends at its own rate, at one watt."""

    saved = ()

    def __init__(self, rates, chosen=None):
        self.rates, self.chosen = np.array(rates, dtype=float), chosen

    def open(self, shares, rng):
        return self

    def choose(self):
        return self.chosen

    def energy_per_bit(self, uploads):
        return float((uploads.bits / self.rates).sum() / uploads.bits.sum())

    def send(self, uploads):
        return Delivery.at_steady_power(uploads, uploads.bits / self.rates, np.ones(len(self.rates)))
