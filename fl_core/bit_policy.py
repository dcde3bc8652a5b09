"""How the loop asks for each round's quantizer width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Prices(NamedTuple):
    """A round at width b costs about ``per_bit * b + per_round`` joules, over all users."""

    per_bit: float
    per_round: float


@dataclass(frozen=True)
class Outlook:
    """What is known once the users have their updates and before they encode them."""

    losses: Sequence[float]
    """The loss of the initial model, then the loss after each round so far."""
    widths: Sequence[int]
    """The width of each round so far."""
    distortion: float
    """At width b, rounding adds about ``distortion / (2**b - 1)**2`` times the mean update's square."""
    energy_left: float
    """Joules left; infinite without an energy budget."""
    rounds_left: int | None
    """Rounds left, this one included; None without a round limit."""
    prices: Callable[[], Prices]
    """Ask the link for a quote."""


class BitPolicy(Protocol):
    """Picks each round's width. It keeps no state: the outlook holds the past."""

    def width(self, outlook: Outlook) -> int:
        """Bits per entry for this round."""
