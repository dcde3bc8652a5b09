"""Checks of the radios' scalar settings."""

import math
import numbers

MAX_NODES = 10_000


def whole(name: str, value: int, *, least: int = 1, most: float = math.inf) -> int:
    if (
        not isinstance(value, numbers.Real)
        or not math.isfinite(value)
        or value != int(value)
        or value < least
    ):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if value > most:
        raise ValueError(f"{name} is {int(value):,}, and the limit is {most:,}")
    return int(value)


def positive(name: str, value: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def within(name: str, value: float, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)
