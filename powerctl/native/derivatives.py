"""A convex standard form's values and derivatives, for the interior-point method.

Derivatives are first taken as if the log SINRs were variables of their own, which keeps them sparse. With
S the share of each user in what each other one hears, the log SINRs then move by (I - S) times the log
powers, and that is the only dense part.
"""

import math
from typing import NamedTuple

import numpy as np

from powerctl.compiled import kernel, passed
from powerctl.native.linear_algebra import multiply, multiply_transposed
from problems.checks import Integers, Matrix, Vector

# Gradients that are written out at a time: enough for BLAS to be quick, and few enough to bound the memory.
_BLOCK = 1024


class Structure(NamedTuple):
    """The arrays of a `StandardForm`."""

    coupling: Matrix
    noise: Vector
    row_starts: Integers
    term_starts: Integers
    constants: Vector
    atoms: Integers
    exponents: Vector
    #: Each entry's place among the log SINRs and then the columns. A log rate has its log SINR's.
    places: Integers


class Derivatives(NamedTuple):
    """What `evaluate` leaves behind."""

    rows: Vector
    #: Each term's share of its row, and each entry's derivative in its place.
    weights: Vector
    slopes: Vector
    fractions: Vector
    heard: Vector


@kernel
def evaluate(form: Structure, point: Vector, at: Derivatives) -> None:
    users = len(form.noise)
    atoms, elasticity = np.empty(2 * users + len(point)), np.empty(2 * users + len(point))
    for column in range(len(point)):
        atoms[2 * users + column], elasticity[2 * users + column] = point[column], 1.0
    for user in range(users):
        at.fractions[user] = math.exp(point[user])
    multiply(form.coupling, at.fractions, at.heard)
    for user in range(users):
        at.heard[user] += form.noise[user]
        sinr = at.fractions[user] / at.heard[user]
        nats = math.log1p(sinr)
        atoms[user], atoms[users + user] = math.log(sinr), math.log(nats)
        elasticity[user], elasticity[users + user] = 1.0, sinr / ((1 + sinr) * nats)
    for row in range(len(at.rows)):
        top, total = -math.inf, 0.0
        for term in range(form.row_starts[row], form.row_starts[row + 1]):
            value = form.constants[term]
            for entry in range(form.term_starts[term], form.term_starts[term + 1]):
                value += form.exponents[entry] * atoms[form.atoms[entry]]
                at.slopes[entry] = form.exponents[entry] * elasticity[form.atoms[entry]]
            at.weights[term], top = value, max(top, value)
        for term in range(form.row_starts[row], form.row_starts[row + 1]):
            at.weights[term] = 1.0 if at.weights[term] == top else math.exp(at.weights[term] - top)
            total += at.weights[term]
        for term in range(form.row_starts[row], form.row_starts[row + 1]):
            at.weights[term] /= total
        at.rows[row] = top + math.log(total)


@kernel
def gradient(form: Structure, at: Derivatives, multipliers: Vector, out: Vector) -> None:
    """The gradient of ``multipliers @ rows``."""
    users = len(form.noise)
    wide, harm = np.zeros(users + len(out)), np.empty(users)
    for row in range(len(multipliers)):
        for term in range(form.row_starts[row], form.row_starts[row + 1]):
            weight = multipliers[row] * at.weights[term]
            for entry in range(form.term_starts[term], form.term_starts[term + 1]):
                wide[form.places[entry]] += weight * at.slopes[entry]
    for column in range(len(out)):
        out[column] = wide[users + column]
    for user in range(users):
        out[user] += wide[user]
        wide[user] /= at.heard[user]
    multiply_transposed(form.coupling, wide[:users], harm)
    for user in range(users):
        out[user] -= harm[user] * at.fractions[user]


@kernel
def change(form: Structure, at: Derivatives, direction: Vector, out: Vector) -> None:
    """Each row's derivative along `direction`."""
    users = len(form.noise)
    wide, louder = np.empty(users + len(direction)), np.empty(users)
    for user in range(users):
        louder[user] = at.fractions[user] * direction[user]
    multiply(form.coupling, louder, wide[:users])
    for user in range(users):
        wide[user] = direction[user] - wide[user] / at.heard[user]
    for column in range(len(direction)):
        wide[users + column] = direction[column]
    for row in range(len(out)):
        out[row] = 0.0
        for term in range(form.row_starts[row], form.row_starts[row + 1]):
            for entry in range(form.term_starts[term], form.term_starts[term + 1]):
                out[row] += at.weights[term] * at.slopes[entry] * wide[form.places[entry]]


@kernel
def _row_slopes(form: Structure, at: Derivatives, row: int, slopes: Vector, places: Integers) -> int:
    """Add the row's derivatives to `slopes`, which is zero. Lists their `places`, and returns how many."""
    count = 0
    for term in range(form.row_starts[row], form.row_starts[row + 1]):
        for entry in range(form.term_starts[term], form.term_starts[term + 1]):
            place = form.places[entry]
            if slopes[place] == 0:
                places[count], count = place, count + 1
            slopes[place] += at.weights[term] * at.slopes[entry]
            if slopes[place] == 0:
                slopes[place] = 1e-300  # So that it isn't listed twice.
    return count


@kernel
def _add_outer(slopes: Vector, places: Integers, weight: float, out: Matrix) -> None:
    for first in places:
        scaled = weight * slopes[first]
        for second in places:
            out[first, second] += scaled * slopes[second]


@kernel
def _sparse_hessian(
    form: Structure, at: Derivatives, multipliers: Vector, wide: Matrix, pull: Vector
) -> None:
    """Fill `wide` with the Hessian over log SINRs and columns, and `pull` with each log SINR's multiplier."""
    users, slopes, places = len(form.noise), np.zeros(len(wide)), np.empty(len(wide), np.int64)
    for row in range(len(multipliers)):
        several = form.row_starts[row + 1] - form.row_starts[row] > 1
        for term in range(form.row_starts[row], form.row_starts[row + 1]):
            for entry in range(form.term_starts[term], form.term_starts[term + 1]):
                place, weighted = form.places[entry], multipliers[row] * at.weights[term] * at.slopes[entry]
                if place < users:
                    pull[place] -= weighted
                    if form.atoms[entry] >= users:  # The log rate bends in the log SINR.
                        noisy = at.heard[place] / (at.heard[place] + at.fractions[place])
                        wide[place, place] += weighted * (noisy - at.slopes[entry] / form.exponents[entry])
                if several:
                    for other in range(form.term_starts[term], form.term_starts[term + 1]):
                        wide[place, form.places[other]] += weighted * at.slopes[other]
        if several:
            touched = places[: _row_slopes(form, at, row, slopes, places)]
            _add_outer(slopes, touched, -multipliers[row], wide)
            for place in touched:
                slopes[place] = 0.0


@kernel
def _add_stiffness(
    form: Structure, at: Derivatives, stiffness: Vector, stop: float, moves: Matrix, wide: Matrix, out: Matrix
) -> None:
    """Add each row's `stiffness` times its gradient's outer product, to `out` or, without SINRs, `wide`.

    The gradient is formed first. At a low SINR its parts all but cancel, which their squares wouldn't.
    """
    users, slopes, places = len(form.noise), np.zeros(len(wide)), np.empty(len(wide), np.int64)
    block, filled = np.zeros((min(len(stiffness), _BLOCK), len(out))), 0
    for row in range(1, len(stiffness)):
        touched, root, radio = (
            places[: _row_slopes(form, at, row, slopes, places)],
            math.sqrt(stiffness[row]),
            False,
        )
        for place in touched:
            radio |= place < users
        if not radio:
            _add_outer(slopes, touched, stiffness[row], wide)
        for place in touched:
            if place < users:
                for user in range(users):
                    block[filled, user] += root * slopes[place] * moves[place, user]
            elif radio:
                block[filled, place - users] += root * slopes[place]
            slopes[place] = 0.0
        filled += radio
        if filled == len(block) or (filled and row == len(stiffness) - 1):
            if passed(stop):
                return
            square = np.dot(block[:filled].T, block[:filled])
            for first in range(len(out)):
                for second in range(len(out)):
                    out[first, second] += square[first, second]
            block, filled = np.zeros(block.shape), 0


@kernel
def newton_matrix(
    form: Structure, at: Derivatives, multipliers: Vector, stiffness: Vector, stop: float, out: Matrix
) -> None:
    """The Lagrangian's Hessian, plus each row's `stiffness` times its gradient's outer product.

    Past `stop` it leaves the matrix unfinished.
    """
    users, columns = len(form.noise), len(out)
    wide, pull = np.zeros((users + columns, users + columns)), np.zeros(users)
    _sparse_hessian(form, at, multipliers, wide, pull)
    # Minus a log SINR has the Hessian diag(S_j) - S_j S_j'. Written in moves = I - S, it joins the products.
    moves, inner, mixed = np.empty((users, users)), np.empty((users, users)), np.empty((users, columns))
    for victim in range(users):
        for user in range(users):
            share = form.coupling[victim, user] * at.fractions[user] / at.heard[victim]
            moves[victim, user], inner[victim, user] = -share, wide[victim, user] / 2
            wide[users + user, users + user] += pull[victim] * share
        moves[victim, victim] += 1
        inner[victim, victim] -= pull[victim] / 2
        wide[victim, users + victim] += pull[victim]
        wide[users + victim, users + victim] -= pull[victim]
    for first in range(columns):
        for second in range(columns):
            out[first, second] = 0.0
    if users and not passed(stop):
        inner = np.dot(inner, moves)
        for victim in range(users):
            for column in range(columns):
                mixed[victim, column] = wide[victim, users + column] + (
                    inner[victim, column] if column < users else 0.0
                )
        if passed(stop):
            return
        half = np.dot(moves.T, mixed)
        for user in range(users):
            for column in range(columns):
                out[user, column] += half[user, column]
                out[column, user] += half[user, column]
    _add_stiffness(form, at, stiffness, stop, moves, wide, out)
    for first in range(columns):
        for second in range(columns):
            out[first, second] += wide[users + first, users + second]
