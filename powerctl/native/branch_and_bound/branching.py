"""One step of the search for the greatest sum of rates: shrink a box of levels, bound it, and split it.

A node is a row of numbers: the box's lower corner, its upper corner, a point to start from, and its bound.
"""

import math

import numpy as np

from powerctl.compiled import kernel
from powerctl.native.branch_and_bound.curve import best_profit, envelope, profitable
from powerctl.native.branch_and_bound.relaxation import relax
from powerctl.native.branch_and_bound.subroutine import subroutine
from powerctl.native.branch_and_bound.task import SumRate
from powerctl.native.linear_algebra import copy
from problems.checks import Matrix, Vector

_SWEEPS = 5
# Far more than the rounding in a few sweeps over a few hundred users.
_MARGIN = 1e-11


@kernel
def shrink(task: SumRate, box: Matrix, floor: Vector) -> bool:
    """Lower the box's top to what its bottom leaves possible, and fill in `floor`. False if it is empty.

    Each sweep of ``power = ratio * heard`` from below stays under all powers that reach the bottom.
    """
    users = len(task.noise)
    least, heard = np.empty(users), np.empty(users)
    copy(task.lower, floor)
    for user in range(users):
        least[user] = math.exp(floor[user])
    for _ in range(_SWEEPS):
        for user in range(users):
            heard[user] = task.noise[user]
            for other in range(users):
                heard[user] += task.cross[user, other] * least[other]
            least[user] = min(max(least[user], math.exp(box[0, user]) * heard[user]), 2.0)
    for user in range(users):
        box[1, user] = min(box[1, user], task.upper[user] - math.log(heard[user]) + _MARGIN)
        if box[1, user] < box[0, user]:
            return False
        if box[0, user] > -math.inf:  # A little lower than need be, which leaves the solver an interior.
            floor[user] = max(floor[user], math.log(least[user]) - 0.1)
    return True


@subroutine
def _keep_profitable(task: SumRate, whole: Matrix, prices: Vector, room: float, part: Matrix) -> float:
    """Cut from `part` of a box the levels that lower its bound by over `room`. Returns the bound's drop."""
    users, drop = len(prices), 0.0
    best = np.empty(users)
    for user in range(users):
        own, weight, price = task.own[user], task.weights[user], prices[user]
        best[user] = best_profit(own, weight, price, part[0, user], part[1, user])
        drop += best_profit(own, weight, price, whole[0, user], whole[1, user]) - best[user]
    for user in range(users):
        if drop < room:
            part[0, user], part[1, user] = profitable(
                task.own[user],
                task.weights[user],
                prices[user],
                part[0, user],
                part[1, user],
                best[user] + drop - room,
            )
    return drop


@subroutine
def _cut(own: float, low: float, high: float, claim: float) -> float:
    """Where to split a side: between the claim and the middle of the part that the envelope overrates."""
    if low == -math.inf:
        return min(high - 3, -2 - math.log1p(own))
    end = envelope(own, low, high)[1]
    return (low + claim + end) / 3


@kernel
def expand(
    task: SumRate, nodes: Matrix, best: Vector, tolerance: float, children: Matrix
) -> tuple[int, float]:
    """Bound each node, and write its halves to `children` unless it is settled.

    `best` is the best point and then its sum, and is kept up to date. Returns the number of children, and the
    greatest bound of what was settled.
    """
    users, columns, count, settled = len(task.noise), len(task.lower), 0, 0.0
    for index in range(len(nodes)):
        node, floor, found = nodes[index], np.empty(columns), np.zeros((3, users))
        box, point = node[: 2 * users].reshape(2, users), node[2 * users : -1]
        if not shrink(task, box, floor):
            continue
        cutoff = best[-1] * (1 + tolerance)
        room = max(node[-1] - best[-1], 1e-4 * node[-1]) / 2
        bound, value = relax(task, box, floor, point, room, cutoff, 0.05 * tolerance * node[-1], found)
        if value > best[-1]:
            copy(point, best[:-1])
            best[-1], cutoff = value, value * (1 + tolerance)
        user = 0  # Whose envelope errs most.
        for other in range(users):
            user = other if found[2, other] > found[2, user] else user
        # Where no envelope errs, splitting can't help: what is left is rounding.
        if min(bound, node[-1]) <= cutoff or not found[2, user] > 1e-3 * tolerance * node[-1] / users:
            settled = max(settled, min(bound, node[-1]))
            continue
        cut = _cut(task.own[user], box[0, user], box[1, user], found[1, user])
        for side in range(2):
            child = children[count]
            copy(node, child)
            child[side * users + user] = cut
            drop = _keep_profitable(
                task, box, found[0], bound - best[-1], child[: 2 * users].reshape(2, users)
            )
            child[-1] = min(bound - drop, node[-1])
            count += child[-1] > best[-1]
    return count, settled
