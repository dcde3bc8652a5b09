"""The convex relaxation of a sum of rates on one box of levels.

    maximize  sum_j weight_j envelope_j(claim_j)   such that  claim_j <= level_j(point), rows(point) <= 0

An interior-point method looks for the prices. It may stop early or fail: only `box_bound` is trusted.
"""

import math

import numpy as np

from powerctl.compiled import kernel
from powerctl.native.branch_and_bound.bound import Iterate, box_bound, survey
from powerctl.native.branch_and_bound.curve import envelope, nats
from powerctl.native.branch_and_bound.newton import advance, direction
from powerctl.native.branch_and_bound.subroutine import subroutine
from powerctl.native.branch_and_bound.task import SumRate
from powerctl.native.derivatives import Derivatives
from powerctl.native.linear_algebra import copy
from problems.checks import Matrix, Vector

_MAX_STEPS = 60
# A side or a column that is narrower than this is a point.
_NARROW = 1e-9
# A point may break a row by this much, which is far inside what the judge allows.
_MET = 1e-9
# A start lies this far inside its limits.
_INSIDE = 0.1


@subroutine
def _start(
    task: SumRate, at: Derivatives, box: Matrix, floor: Vector, point: Vector, target: float
) -> Iterate:
    users, columns, rows = len(task.noise), len(point), len(task.errors)
    wide, long = np.zeros((5, columns + users)), np.zeros((3, rows))
    shares, lines = np.empty((users, users)), np.zeros((2, users))
    now = Iterate(wide[0], wide[1], wide[2], wide[3], wide[4], long[0], long[1], long[2], shares, lines)
    for column in range(columns):
        # Whose side has no lower end earns the top's rate for nothing, so its power could only do harm.
        silent = column < users and box[0, column] == -math.inf and not task.needed[column]
        now.lower[column], now.upper[column] = floor[column], floor[column] if silent else task.upper[column]
        _place(now, column, point[column], target)
    levels = np.empty(users)
    survey(task, at, now, levels)
    for user in range(users):
        if box[0, user] > -math.inf:
            low, high = box[0, user], max(box[1, user], box[0, user] + 2 * _NARROW)
            now.lower[columns + user], now.upper[columns + user] = low, high
            _place(now, columns + user, levels[user], target)
            now.lines[0, user], now.lines[1, user] = envelope(task.own[user], low, high)
            now.slacks[user] = max(abs(levels[user] - now.unknowns[columns + user]), _INSIDE)
            now.prices[user] = max(task.weights[user] * now.lines[0, user], target / now.slacks[user])
    for row in range(users + 1, rows):
        now.slacks[row] = max(abs(now.excess[row]), _INSIDE)
        now.prices[row] = target / now.slacks[row]
    return now


@subroutine
def _place(now: Iterate, index: int, value: float, target: float) -> None:
    low, high = now.lower[index], now.upper[index]
    margin = min(_INSIDE, (high - low) / 4)
    now.unknowns[index] = value = min(max(value, low + margin), high - margin)
    if high - low > _NARROW:
        now.below[index], now.above[index] = target / (value - low), target / (high - value)


@subroutine
def _sums(task: SumRate, now: Iterate, levels: Vector, box: Matrix, out: Matrix) -> tuple[float, float]:
    """The true sum at the point, and the relaxed sum at the claims. Fills in `out` but for the prices."""
    value = relaxed = 0.0
    for user in range(len(levels)):
        own, weight, claim = task.own[user], task.weights[user], now.unknowns[len(task.lower) + user]
        earned = nats(own, levels[user])
        if now.prices[user]:
            true = hoped = nats(own, claim)
            if claim < now.lines[1, user]:
                hoped = nats(own, box[0, user]) + now.lines[0, user] * (claim - box[0, user])
        else:
            true, hoped = earned, nats(own, box[1, user])
        out[1, user], out[2, user] = claim, weight * (hoped - true)
        value, relaxed = value + weight * earned, relaxed + weight * hoped
    return value, relaxed


@kernel
def relax(
    task: SumRate,
    box: Matrix,
    floor: Vector,
    point: Vector,
    room: float,
    cutoff: float,
    gap: float,
    out: Matrix,
) -> tuple[float, float]:
    """The bound on a box, and the true sum at the relaxed point, which is -inf if that isn't valid.

    It starts from `point` and moves it. `floor` is under every valid point of the box, and `room` guesses
    how far the start is from the bound. It stops once the bound is under `cutoff`, or clearly never will be,
    or is within `gap` of the relaxed optimum. The rows of `out` get the bound's prices, the claims, and by
    how much each user's envelope overrates it.
    """
    users, terms, entries = len(task.noise), len(task.rows.constants), len(task.rows.atoms)
    rows = np.zeros(len(task.errors) - users)
    at = Derivatives(rows, np.empty(terms), np.empty(entries), np.empty(users), np.empty(users))
    count = len(point) + 3 * users + len(rows)
    measure = room / count
    now, levels, slopes = _start(task, at, box, floor, point, measure), np.empty(users), np.empty(len(point))
    step, moves = np.empty(len(now.unknowns)), np.empty(len(now.prices))
    bound, value, length = math.inf, -math.inf, 0.5
    for _ in range(_MAX_STEPS):
        worst = survey(task, at, now, levels)
        proven = box_bound(task, at, now, levels, box, slopes)
        if not abs(proven) < math.inf:
            break
        if proven < bound:
            bound = proven
            copy(now.prices[:users], out[0])
        copy(now.unknowns[: len(point)], point)
        value, relaxed = _sums(task, now, levels, box, out)
        missed = 0.0
        for row in range(len(now.prices)):
            missed += now.prices[row] * max(now.excess[row], 0.0)
        left = max(bound - relaxed, 0.0) + 2 * missed
        # A box that will be split anyway needs no exact bound, unless its point may be the best so far.
        hopeless = left < 0.1 * (bound - cutoff) and value < cutoff
        value = value if worst <= _MET else -math.inf
        if bound <= cutoff or hopeless or (left <= gap and worst <= _MET):
            break
        # The rows are curved, so the target must not run far ahead of the bound.
        target = max(
            measure * max(0.1, (1 - length) ** 2), min(measure, 0.01 * left / count), 0.01 * gap / count
        )
        direction(task, at, now, target, step, moves)
        length, measure = advance(now, target, step, moves)
    return bound, value
