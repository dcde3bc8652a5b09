"""A user's nats as a function of its *level*: the logarithm of its SINR without self-interference.

With `own` the self-interference over the signal, and ratio = exp(level), the SINR is ratio / (1 + own ratio).
The curve is convex at first, and concave once self-interference takes over. In the log SINR it would be
convex everywhere, so a chord would be the best bound, and a much looser one.
"""

import math

from powerctl.native.branch_and_bound.subroutine import subroutine

# Below the top of a side by this much, a rate is nothing beside the top's.
_DEPTH = 40.0


@subroutine
def nats(own: float, level: float) -> float:
    return math.log1p(1 / (own + math.exp(-level)))


@subroutine
def slope_and_bend(own: float, level: float) -> tuple[float, float]:
    """The first and second derivatives."""
    ratio = math.exp(level)
    loud, heard = 1 + (1 + own) * ratio, 1 + own * ratio
    slope = ratio / loud / heard
    return slope, slope * (1 / loud + 1 / heard - 1)


@subroutine
def peak(own: float, slope: float, low: float, high: float) -> float:
    """Where the concave part has this slope, cut to the side. `low` if the curve is never that steep."""
    middle, product = 1 / slope - 1 - 2 * own, own * (1 + own)
    if not (middle > 0 and middle * middle >= 4 * product):
        return low
    level = math.log((middle + math.sqrt(middle * middle - 4 * product)) / (2 * product))
    return min(max(level, low), high)


@subroutine
def envelope(own: float, low: float, high: float) -> tuple[float, float]:
    """The least concave function above the curve is a line from `low`, then the curve: its slope and end."""
    slope, bend = slope_and_bend(own, low)
    if bend <= 0:
        return slope, low
    base, end = nats(own, low), high
    for _ in range(20):  # Each line is steeper than the last, and the digits double.
        slope = (nats(own, end) - base) / (end - low)
        touch = peak(own, slope, low, end)
        if not low < touch < end - 1e-6:
            break
        end = touch
    return slope, end


@subroutine
def profit(own: float, weight: float, price: float, level: float) -> float:
    return weight * nats(own, level) - (price * level if price else 0.0)


@subroutine
def best_profit(own: float, weight: float, price: float, low: float, high: float) -> float:
    """The most `profit` on a side. It falls, rises and falls again, so two places can have it."""
    if price == 0:
        return weight * nats(own, high)
    top = peak(own, price / weight, low, high)
    return max(profit(own, weight, price, low), profit(own, weight, price, top))


@subroutine
def profitable(
    own: float, weight: float, price: float, low: float, high: float, least: float
) -> tuple[float, float]:
    """The side without the ends at which `profit` is under `least`. It is empty if all of it is."""
    top = peak(own, price / weight, low, high) if price else high
    if profit(own, weight, price, top) < least:
        if profit(own, weight, price, low) < least:
            return math.inf, -math.inf
        top = low
    start = max(low, high - _DEPTH) if price == 0 else low
    if profit(own, weight, price, start) < least:
        low = _edge(own, weight, price, least, start, top)
    if profit(own, weight, price, high) < least:
        high = _edge(own, weight, price, least, high, top)
    return low, high


@subroutine
def _edge(own: float, weight: float, price: float, least: float, outside: float, inside: float) -> float:
    for _ in range(8):
        middle = (outside + inside) / 2
        if profit(own, weight, price, middle) < least:
            outside = middle
        else:
            inside = middle
    return outside
