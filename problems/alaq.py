"""The causal A-LAQ rule, which picks each round's quantizer width from the loss seen so far."""

import math
from dataclasses import dataclass, field
from numbers import Integral


@dataclass
class ALAQ:
    """The state of the A-LAQ rule over one run: ask for ``width()``, then ``record`` the round.

    A warm-up uses ``max_bits``. The next round uses ``start_bits``, and every later one shrinks the last
    width by the ratio of the last two drops in loss, rounded up. Widths never rise.

    The warm-up lasts ``warmup`` rounds. Left at None, it ends with the first round whose drop is under the
    mean drop so far. Either way it ends once ``max_bits`` can't be paid for.

    Mahmoudi (2025), eqs. 5.27e to 5.30.
    """

    min_bits: int = 2
    max_bits: int = 32
    start_bits: int = 8
    warmup: int | None = None

    _rounds: int = field(default=0, init=False, repr=False)
    _mean_drop: float = field(default=0.0, init=False, repr=False)
    _last_drop: float = field(default=0.0, init=False, repr=False)
    _after_warmup: int | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        least = {"min_bits": 1, "max_bits": self.min_bits, "start_bits": 1}
        if self.warmup is not None:
            least["warmup"] = 0
        for name, floor in least.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or value < floor:
                raise ValueError(f"{name} must be a whole number of at least {floor}, not {value!r}")
        self.start_bits = min(max(self.start_bits, self.min_bits), self.max_bits)
        if self.warmup == 0:
            self._after_warmup = self.start_bits

    def width(self, affordable: float = math.inf) -> int:
        """The next round's width, given the widest that the remaining energy pays for.

        After the warm-up the rule ignores the budget, so a width above ``affordable`` ends the run.
        """
        if self._after_warmup is not None:
            return self._after_warmup
        return self.max_bits if affordable >= self.max_bits else self.start_bits

    def record(self, width: int, drop: float) -> None:
        """Note a finished round: the width that it used, and the loss before it minus the loss after."""
        self._rounds += 1
        if self._after_warmup is not None or width < self.max_bits:
            slowed = abs(drop) < abs(self._last_drop)
            # Without the margin, a ratio such as 0.3 / 0.4 of 8 bits would round up to 7.
            shrunk = math.ceil(width * abs(drop / self._last_drop) - 1e-9) if slowed else width
            self._after_warmup = max(self.min_bits, shrunk)
        elif self._rounds == self.warmup or (
            self.warmup is None and self._rounds > 1 and drop < self._mean_drop
        ):
            self._after_warmup = self.start_bits
        self._mean_drop += (drop - self._mean_drop) / self._rounds
        self._last_drop = drop
