"""Checks of arguments. Each is written so that NaN fails it."""

import math
from numbers import Integral, Real


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}")


def check_between(name: str, value: object, low: float = 0.0, high: float = math.inf) -> None:
    """Both ends are excluded, so the default asks for a positive, finite number."""
    if not isinstance(value, Real) or not low < float(value) < high:
        span = f"finite and above {low:g}" if high == math.inf else f"above {low:g} and below {high:g}"
        raise ValueError(f"{name} must be {span}, not {value!r}")
