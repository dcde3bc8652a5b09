"""How a link's gain follows from its length."""

from dataclasses import dataclass

import numpy as np

from powerctl.radio.arrays import Floats
from powerctl.radio.limits import within


@dataclass(frozen=True, kw_only=True)
class Propagation:
    """Path loss and shadowing. By default, the urban microcell of Demir, Björnson and Sanguinetti (2021)."""

    gain_at_one_metre_db: float = -30.5
    loss_per_decade_db: float = 36.7
    """Ten times the path-loss exponent."""
    shadowing_db: float = 4.0
    """The standard deviation of the shadowing, which is independent across APs."""
    shadowing_distance: float = 9.0
    """The metres between two users whose shadowing has the correlation 1/2. With 0, it is independent."""
    ap_height: float = 10.0
    """The metres by which APs stand above users."""

    def __post_init__(self) -> None:
        for name, least, most in (
            ("gain_at_one_metre_db", -200, 0),
            ("loss_per_decade_db", 10, 100),
            ("shadowing_db", 0, 30),
            ("shadowing_distance", 0, 1e6),
            ("ap_height", 0.1, 1e6),
        ):
            object.__setattr__(self, name, within(name, getattr(self, name), least, most))

    def path_gain_db(self, squared_ground_metres: Floats) -> Floats:
        """The gain before shadowing."""
        gain: Floats = np.log10(squared_ground_metres + self.ap_height**2)
        gain *= -self.loss_per_decade_db / 2
        gain += self.gain_at_one_metre_db
        return gain


URBAN = Propagation()
