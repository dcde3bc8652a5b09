"""Checks of the radios' scalar settings."""

import math
import numbers

from problems.checks import MAX_USERS, number

# Access points, subchannels and blocks have the same limit as users.
MAX_NODES = MAX_USERS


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
    return number(name, value, positive=True)


def within(name: str, value: float, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)
