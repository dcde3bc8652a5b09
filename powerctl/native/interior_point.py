"""A primal-dual interior-point method with slacks, for any convex standard form.

It needs no feasible start. Every iterate gives a tangent bound, so it keeps the best point and the best
bound, and stops when they meet. The loop is in Python, which reads the clock and calls LAPACK.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from powerctl.compiled import kernel
from powerctl.native.derivatives import Derivatives, Structure, change, evaluate, gradient, newton_matrix
from powerctl.native.linear_algebra import copy, substitute_cholesky
from problems.base import VALIDITY
from problems.certificates import Tangent
from problems.checks import Matrix, Vector
from problems.language.form import EDGE, StandardForm

_MAX_STEPS = 150
# After this many steps without a better point or bound, rounding has taken over.
_PATIENCE = 12
# The most that one step moves any logarithm, because exponentials are far from linear.
_LONGEST_STEP = 4.0
# Every row is loosened by this much, so that equalities and limits that just touch leave an interior.
_EASE = 1e-11


class Answer(NamedTuple):
    """The best point and its objective, the best bound, and its certificate. Values are logarithms.

    If no iterate met the rows, the value is infinite, and the point is the nearest miss. If the bound is
    infinite, the certificate shows that none can.
    """

    point: Vector
    value: float
    bound: float
    certificate: Tangent


class _Iterate(NamedTuple):
    point: Vector
    #: One for each row. The objective's multiplier is 1, and its slack is unused.
    multipliers: Vector
    slacks: Vector
    #: The Newton matrix, scaled to a unit diagonal by `scales` on both sides.
    matrix: Matrix
    scales: Vector


@kernel
def _survey(form: Structure, at: Derivatives, now: _Iterate) -> tuple[float, float, float, float]:
    """The worst row, the largest residual, the bound, and the least excess that the multipliers prove."""
    users, columns = len(form.noise), len(now.point)
    pressure, descent, weights = np.empty(columns), np.empty(columns), np.zeros(len(at.rows))
    weights[0] = 1.0
    gradient(form, at, weights, descent)
    worst = residual = level = total = 0.0
    weights[0] = 0.0
    for row in range(1, len(weights)):
        weights[row], worst = now.multipliers[row], max(worst, at.rows[row])
        level, total = level + weights[row] * at.rows[row], total + weights[row]
        residual = max(residual, abs(at.rows[row] - _EASE + now.slacks[row]))
    gradient(form, at, weights, pressure)
    bound = at.rows[0] + level
    for column in range(columns):
        down, up = -EDGE - now.point[column], (0.0 if column < users else EDGE) - now.point[column]
        slope = descent[column] + pressure[column]
        bound += min(slope * down, slope * up)
        level += min(pressure[column] * down, pressure[column] * up)
        residual = max(residual, abs(slope))
    return worst, residual, bound, level / total


@kernel
def _prepare(form: Structure, at: Derivatives, now: _Iterate, stop: float) -> None:
    stiffness, measure = np.zeros(len(at.rows)), 0.0
    for row in range(1, len(stiffness)):
        stiffness[row] = now.multipliers[row] / now.slacks[row]
        measure += now.multipliers[row] * now.slacks[row] / len(stiffness)
    newton_matrix(form, at, now.multipliers, stiffness, stop, now.matrix)
    for column in range(len(now.point)):
        # A little damping keeps a variable that nothing holds from setting the length of every step.
        now.matrix[column, column] += 1e-3 * measure + 1e-30
        now.scales[column] = 1 / math.sqrt(abs(now.matrix[column, column]))
    for first in range(len(now.point)):
        for second in range(len(now.point)):
            now.matrix[first, second] *= now.scales[first] * now.scales[second]


@kernel
def _direction(
    form: Structure,
    at: Derivatives,
    now: _Iterate,
    factor: Matrix,
    target: float,
    step: Vector,
    moves: Matrix,
) -> tuple[float, float]:
    """The Newton step to ``multiplier * slack = target``, and how far slacks and multipliers can go."""
    slack_moves, multiplier_moves = moves[0], moves[1]
    multiplier_moves[0] = 1.0
    for row in range(1, len(at.rows)):
        miss = at.rows[row] - _EASE + now.slacks[row]
        multiplier_moves[row] = (target + now.multipliers[row] * miss) / now.slacks[row]
    gradient(form, at, multiplier_moves, step)
    for column in range(len(step)):
        step[column] *= -now.scales[column]
    substitute_cholesky(factor, step)
    for column in range(len(step)):
        step[column] *= now.scales[column]
    change(form, at, step, slack_moves)
    primal = dual = math.inf
    for row in range(1, len(at.rows)):
        multiplier, slack = now.multipliers[row], now.slacks[row]
        slack_moves[row] = -(at.rows[row] - _EASE + slack) - slack_moves[row]
        multiplier_moves[row] = (target - multiplier * slack_moves[row]) / slack - multiplier
        if slack_moves[row] < 0:
            primal = min(primal, -slack / slack_moves[row])
        if multiplier_moves[row] < 0:
            dual = min(dual, -multiplier / multiplier_moves[row])
    return primal, dual


@kernel
def _merit(rows: Vector, slacks: Vector, penalties: Vector, target: float) -> float:
    merit = rows[0]
    for row in range(1, len(rows)):
        merit += penalties[row] * abs(rows[row] - _EASE + slacks[row]) - target * math.log(slacks[row])
    return merit  # type: ignore[no-any-return]


@kernel
def _advance(
    form: Structure, at: Derivatives, now: _Iterate, factor: Matrix, residual: float, gap: float
) -> None:
    rows, columns = len(at.rows), len(now.point)
    step, start, work = np.empty(columns), np.empty(columns), np.empty((4, rows))
    moves, slacks, penalties = work[:2], work[2], work[3]
    # Mehrotra's rule: the further a step to zero gets, the lower the target.
    primal, dual = _direction(form, at, now, factor, 0.0, step, moves)
    primal, dual, measure, reached = min(primal, 1.0), min(dual, 1.0), 1e-300, 0.0
    for row in range(1, rows):
        measure += now.slacks[row] * now.multipliers[row] / rows
        reached += (
            (now.slacks[row] + primal * moves[0, row]) * (now.multipliers[row] + dual * moves[1, row]) / rows
        )
    # The rows are curved, so the target must not run ahead of the residuals.
    target = max(measure * min(reached / measure, 1.0) ** 3, min(measure, 0.03 * residual), gap / (20 * rows))
    primal, dual = _direction(form, at, now, factor, target, step, moves)
    length = min(1.0, 0.99 * primal)
    for column in range(columns):
        length = min(length, _LONGEST_STEP / abs(step[column]))
    for row in range(1, rows):
        penalties[row] = 1.5 * max(now.multipliers[row], now.multipliers[row] + moves[1, row])
    copy(now.point, start)
    copy(now.slacks, slacks)
    before = _merit(at.rows, slacks, penalties, target)
    noise = 1e-14 * (1 + abs(at.rows[0]))
    for row in range(1, rows):
        noise += 1e-14 * penalties[row]
    for _ in range(30):
        for column in range(columns):
            now.point[column] = start[column] + length * step[column]
        evaluate(form, now.point, at)
        for row in range(1, rows):
            slack, true = slacks[row] + length * moves[0, row], _EASE - at.rows[row]
            now.slacks[row] = true if true > 0.1 * slack else slack
        if _merit(at.rows, now.slacks, penalties, target) <= before + noise:
            break
        length /= 2
    for row in range(1, rows):
        now.multipliers[row] += min(1.0, 0.99 * dual) * moves[1, row]


def _cholesky(matrix: Matrix) -> Matrix | None:
    """The lower factor, after the least ridge that rounding calls for."""
    ridge = 1e-15
    while ridge < 1:
        factor, failure = dpotrf(matrix.T, clean=False)
        if not failure:
            return factor.T  # type: ignore[no-any-return]
        ridge *= 10
        matrix.flat[:: len(matrix) + 1] += ridge
    return None


def minimize(form: StandardForm, gap: float, stop: float = math.inf, start: Vector | None = None) -> Answer:
    """Solve a convex form until its gap is `gap`, or until `time.perf_counter` reads `stop`."""
    network, users, rows, columns = form.network.written_out(), form.users, form.rows, form.columns
    atoms = form.entry_atoms
    structure = Structure(
        network.coupling,
        network.noise,
        form.row_starts,
        form.term_starts,
        form.constants,
        atoms,
        form.exponents,
        atoms - users * (atoms >= users),
    )
    at = Derivatives(*map(np.empty, (rows, len(form.constants), len(atoms), users, users)))
    point = form.start() if start is None else start.copy()
    evaluate(structure, point, at)
    slacks = np.maximum(-at.rows, 1.0)
    now = _Iterate(
        point, 1 / (slacks * math.sqrt(rows)), slacks, np.empty((columns, columns)), np.empty(columns)
    )
    now.multipliers[0] = 1.0
    best, miss, value = point, math.inf, math.inf
    bound, witness, stale = -math.inf, (point.copy(), now.multipliers[1:].copy()), 0
    for _ in range(_MAX_STEPS):
        worst, residual, proven, excess = _survey(structure, at, now)
        stale += 1
        # Among points that meet the rows the objective decides, and before that the worst row.
        if (max(worst, 100 * _EASE), at.rows[0]) < (miss, value):
            best, miss, value, stale = point.copy(), max(worst, 100 * _EASE), at.rows[0], 0
        if proven > bound or excess > 1.1 * VALIDITY:
            bound = math.inf if excess > 1.1 * VALIDITY else proven
            witness, stale = (point.copy(), now.multipliers[1:].copy()), 0
        closed = bound == math.inf or (miss <= 100 * _EASE and value - bound <= gap)
        if closed or stale > _PATIENCE * (1 if miss < VALIDITY and value - bound < VALIDITY else 4):
            break
        if time.perf_counter() > stop or not abs(point).max() < EDGE:
            break
        # A large matrix takes several long products, and reading the clock between them lets Ctrl-C in.
        _prepare(structure, at, now, min(stop, 1e300) if columns > 500 else math.inf)
        if time.perf_counter() > stop or (factor := _cholesky(now.matrix)) is None:
            break
        _advance(structure, at, now, factor, residual, gap)
    if not abs(point).max() < EDGE and worst < VALIDITY:
        best = point  # It ran away, which the caller should see.
    return Answer(best, float(value) if miss < VALIDITY / 4 else math.inf, bound, Tangent(*witness))
