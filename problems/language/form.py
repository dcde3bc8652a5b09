"""The standard form: what solvers solve, and what certificates speak about."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from problems.checks import Integers, Mask, Vector
from problems.networks.interference import dense, multiply, transposed
from problems.normalized import Normalized

#: Every unknown lies between 1e-100 and 1e100, and this is the logarithm of that.
EDGE = 100 * math.log(10)


class Join(IntEnum):
    """How a row's terms are joined. Only the first keeps the row convex."""

    SUM = 0
    #: The inverse of the sum of the inverses, which is what a sum on the wrong side becomes.
    HARMONIC = 1
    LEAST = 2


class Owner(IntEnum):
    """What a row states, if not a constraint. A constraint's rows are owned by its place in the program."""

    OBJECTIVE = -1
    #: A helper variable is at least the maximum or the sum that it stands for.
    HELPER = -2
    POWER_LIMIT = -3


class Local(NamedTuple):
    """The form at one point."""

    rows: Vector
    #: The logarithm of each term, and its share in its row's gradient.
    terms: Vector
    weights: Vector
    atoms: Vector
    fractions: Vector
    #: Interference and noise at each user.
    heard: Vector
    #: The derivative of log nats in log SINR.
    elasticity: Vector


def totals(values: Vector, groups: Integers, size: int) -> Vector:
    """The sum of the values in each group, along the last axis."""
    if values.ndim == 1:
        return np.bincount(groups, values, size).astype(np.float64, copy=False)
    shifted = groups + size * np.arange(len(values))[:, None]
    return totals(values.ravel(), shifted.ravel(), size * len(values)).reshape(-1, size)


@dataclass(frozen=True, eq=False)
class StandardForm:
    """Minimize row 0 such that every other row is at most 0::

        row_i  = log sum over its terms t of exp(term_t)
        term_t = constants[t] + sum over its entries of exponent * atom

    A point has `columns` logarithms: of the active users' fractions of their power limits, then of the
    variables, then of the helpers. The atoms are those users' log SINRs, their log rates in nats, and then
    the point. Log SINR and log nats are concave, so a row is convex if none of them has a positive exponent.
    On a stack of networks, points and `constants` have a leading axis.
    """

    network: Normalized
    columns: int
    #: For each row: its `Join`, its `Owner` or constraint, and its entry there (a helper's column).
    joins: Integers
    owners: Integers
    places: Integers
    #: For each term: its row, in rising order, and the logarithm of its coefficient.
    term_rows: Integers
    constants: Vector
    #: For each entry: its term, in rising order, its atom and its exponent.
    entry_terms: Integers
    entry_atoms: Integers
    exponents: Vector

    @property
    def users(self) -> int:
        return self.network.users

    @property
    def rows(self) -> int:
        return len(self.joins)

    @cached_property
    def row_starts(self) -> Integers:
        """Where each row's terms begin, and where the last one's end."""
        return np.searchsorted(self.term_rows, np.arange(self.rows + 1))

    @cached_property
    def term_starts(self) -> Integers:
        return np.searchsorted(self.entry_terms, np.arange(len(self.term_rows) + 1))

    @cached_property
    def depth(self) -> int:
        """The most additions behind one entry of a gradient: over a row, an atom's entries and the users."""
        return int(np.diff(self.row_starts).max() + np.bincount(self.entry_atoms).max(initial=0) + self.users)

    @cached_property
    def _rising(self) -> Mask:
        """The entries in which a SINR or a rate is on the wrong side."""
        return (self.entry_atoms < 2 * self.users) & (self.exponents > 0)

    @cached_property
    def convex_rows(self) -> Mask:
        convex: Mask = self.joins == Join.SUM
        convex[self.term_rows[self.entry_terms[self._rising]]] = False
        return convex

    @cached_property
    def convex(self) -> bool:
        return bool(self.convex_rows.all())

    @cached_property
    def ceiling(self) -> Vector:
        """The top of the box. Its floor is ``-EDGE``."""
        return np.where(np.arange(self.columns) < self.users, 0.0, EDGE)

    def at(self, point: Vector) -> Local:
        log_fractions = point[..., : self.users]
        fractions = np.exp(log_fractions)
        heard = multiply(self.network.coupling, fractions) + self.network.noise
        sinr = fractions / heard
        nats = np.log1p(sinr)
        atoms = np.concatenate([log_fractions - np.log(heard), np.log(nats), point], axis=-1)
        entries = self.exponents * atoms[..., self.entry_atoms]
        terms = self.constants + totals(entries, self.entry_terms, len(self.term_rows))
        return Local(*self._joined(terms), atoms, fractions, heard, sinr / ((1 + sinr) * nats))

    def _joined(self, terms: Vector) -> tuple[Vector, Vector, Vector]:
        starts, rows = self.row_starts[:-1], self.term_rows
        signs = np.where(self.joins == Join.SUM, 1.0, -1.0)
        signed = signs[rows] * terms
        top = np.maximum.reduceat(signed, starts, axis=-1)
        weights = np.exp(signed - top[..., rows])
        if (least := self.joins == Join.LEAST).any():
            weights[least[rows] & (weights < 1)] = 0
        total = np.add.reduceat(weights, starts, axis=-1)
        return signs * (top + np.log(total) * ~least), terms, weights / total[..., rows]

    def gradient(self, local: Local, multipliers: Vector) -> tuple[Vector, Vector]:
        """The gradient of ``multipliers @ rows``, and the magnitudes that were summed into each entry."""
        users, size = self.users, 2 * self.users + self.columns
        entries = (multipliers[..., self.term_rows] * local.weights)[..., self.entry_terms] * self.exponents
        slopes, sizes = (totals(part, self.entry_atoms, size) for part in (entries, abs(entries)))
        # A log SINR rises one for one with its own log power, and falls by each user's share of `heard`.
        own = slopes[..., :users] + slopes[..., users : 2 * users] * local.elasticity
        harm = multiply(transposed(self.network.coupling), own / local.heard) * local.fractions
        slopes[..., 2 * users : 3 * users] += own - harm
        sizes[..., 2 * users : 3 * users] += abs(own) + abs(harm)
        return slopes[..., 2 * users :], sizes[..., 2 * users :]

    def own_limits(self) -> tuple[Vector, Vector, Mask]:
        """The box, cut by the rows that limit one column by a constant; and which rows those are."""
        starts = self.term_starts[self.row_starts]
        simple = (np.diff(self.row_starts) == 1) & (np.diff(starts) == 1) & (self.owners != Owner.OBJECTIVE)
        simple[simple] = self.entry_atoms[starts[:-1][simple]] >= 2 * self.users
        entries = starts[:-1][simple]
        columns, exponents = self.entry_atoms[entries] - 2 * self.users, self.exponents[entries]
        edges = -self.constants[self.entry_terms[entries]] / exponents
        lower, upper = np.full(self.columns, -EDGE), self.ceiling.copy()
        np.maximum.at(lower, columns[exponents < 0], edges[exponents < 0])
        np.minimum.at(upper, columns[exponents > 0], edges[exponents > 0])
        return lower, upper, simple

    def tightened(self, point: Vector) -> Vector:
        """`point` with each helper at the value that it stands for."""
        point, helping = point.copy(), self.owners == Owner.HELPER
        helpers = np.unique(self.places[helping])
        for _ in helpers:  # Helpers can nest, at most this deep.
            excess = np.full(self.columns, -np.inf)
            np.maximum.at(excess, self.places[helping], self.at(point).rows[helping])
            point[helpers] += excess[helpers]
            if not abs(excess[helpers]).max() > 1e-12:
                break
        return point

    def start(self) -> Vector:
        """A point just inside each column's own limits, for a solver to start from."""
        lower, upper, _ = self.own_limits()
        low, high = lower > -EDGE, upper < EDGE
        point = np.where(high, upper - 1, np.where(low, lower + 1, 0.0))
        return self.tightened(np.where(low & high, np.maximum(point, (lower + upper) / 2), point))

    def convex_at(self, point: Vector) -> "StandardForm":
        """A convex form whose rows are nowhere below these, and touch them at `point`."""
        if self.convex:
            return self
        users, local, rising = self.users, self.at(point), self._rising
        # A concave atom lies under its tangent, which is linear in all the log powers.
        atoms, exponents = self.entry_atoms[rising], self.exponents[rising]
        victims = atoms % users
        slopes = -dense(self.network.coupling)[victims] * local.fractions / local.heard[victims, None]
        slopes[np.arange(len(victims)), victims] += 1
        slopes *= (exponents * np.where(atoms < users, 1, local.elasticity[victims]))[:, None]
        offsets = exponents * local.atoms[atoms] - slopes @ point[:users]
        constants = self.constants + totals(offsets, self.entry_terms[rising], len(self.term_rows))
        terms = np.append(self.entry_terms[~rising], self.entry_terms[rising].repeat(users))
        atoms = np.append(self.entry_atoms[~rising], np.tile(2 * users + np.arange(users), len(victims)))
        exponents = np.append(self.exponents[~rising], slopes)
        # A harmonic sum or a minimum lies under any weighted mean of its terms, which is a single term.
        merged = self.joins[self.term_rows] != Join.SUM
        weights = np.where(merged, local.weights, 1.0)
        begins = ~merged | (np.diff(self.term_rows, prepend=-1) > 0)
        renumbered = begins.cumsum() - 1
        constants = totals(weights * (constants - local.terms), renumbered, begins.sum())
        constants += np.where(merged, local.rows[self.term_rows], local.terms)[begins]
        size = 2 * users + self.columns
        keys, slots = np.unique(renumbered[terms] * size + atoms, return_inverse=True)
        exponents = totals(weights[terms] * exponents, slots, len(keys))
        keys, exponents = keys[exponents != 0], exponents[exponents != 0]
        return replace(
            self,
            joins=np.zeros_like(self.joins),
            term_rows=self.term_rows[begins],
            constants=constants,
            entry_terms=keys // size,
            entry_atoms=keys % size,
            exponents=exponents,
        )

    def elastic(self) -> "StandardForm":
        """The form that minimizes the constraints' worst excess, which is one more column, down to -1.

        It has the same rows, and then the one for that floor.
        """
        excess, dropped = 2 * self.users + self.columns, self.row_starts[1]
        kept = self.entry_terms >= dropped
        rows = np.r_[0, self.term_rows[dropped:], self.rows]
        owners = np.append(self.owners, Owner.POWER_LIMIT)
        # Term 0 is the excess itself, and the last term is its floor.
        eased = np.r_[0, np.flatnonzero(owners[rows] >= 0), len(rows) - 1]
        terms = np.append(self.entry_terms[kept] - dropped + 1, eased)
        order = terms.argsort(kind="stable")
        return StandardForm(
            self.network,
            self.columns + 1,
            np.r_[Join.SUM, self.joins[1:], Join.SUM],
            owners,
            np.append(self.places, 0),
            rows,
            np.r_[0.0, self.constants[dropped:], -1.0],
            terms[order],
            np.append(self.entry_atoms[kept], np.full(len(eased), excess))[order],
            np.append(self.exponents[kept], np.where(eased, -1.0, 1.0))[order],
        )
