"""From expressions to the standard form.

An expression, or its inverse, becomes rows of terms. Where that can't go on, as in a product of two sums or
under a maximum, a helper variable stands in, with rows that keep it at or above what it stands for.
Stored certificates count on the order of the rows and columns: changing it needs a new file version.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from problems.checks import Integers, Mask, Vector
from problems.language import expressions as node
from problems.language.form import Join, Owner, StandardForm
from problems.networks.base import Network
from problems.normalized import Normalized

# Stands for a coefficient of 0 that only some networks of a stack have.
_NEGLIGIBLE = -1e4


class _Terms(NamedTuple):
    """Rows × terms of log coefficients, in which -inf is a zero; and rows × terms × factors of entries."""

    constants: Vector
    atoms: Integers
    exponents: Vector
    join: Join = Join.SUM

    @property
    def single(self) -> bool:
        return bool(self.atoms.shape[1] == 1)

    def rows(self, index: Any) -> "_Terms":
        return _Terms(self.constants[..., index, :], self.atoms[index], self.exponents[index], self.join)

    def regrouped(self, rows: int, join: Join) -> "_Terms":
        shape = rows, self.atoms.shape[0] * self.atoms.shape[1] // rows
        constants = self.constants.reshape(*self.constants.shape[:-2], *shape)
        width = self.atoms.shape[2]
        return _Terms(
            constants, self.atoms.reshape(*shape, width), self.exponents.reshape(*shape, width), join
        )

    def level(self) -> Vector:
        """-inf for a row that is zero whatever the point, +inf for one that is infinite, and otherwise 0."""
        extreme = self.constants.max(-1) if self.join == Join.SUM else self.constants.min(-1)
        return np.where(np.isinf(extreme), extreme, 0.0)


def _constant(logarithms: Vector) -> _Terms:
    shape = logarithms.shape[-1], 1, 0
    return _Terms(logarithms[..., None], np.empty(shape, np.int64), np.empty(shape))


def _monomial(logarithms: Vector, atoms: Integers, exponent: float) -> _Terms:
    return _Terms(logarithms[..., None], atoms[:, None, None], np.full((len(atoms), 1, 1), float(exponent)))


def _times(first: _Terms, second: _Terms) -> _Terms:
    """The product, when at least one of the two has single terms."""
    constants = np.fmax(first.constants + second.constants, -np.inf)  # Zero times infinity is zero.
    split = first.atoms.shape[2]
    atoms = np.empty((*constants.shape[-2:], split + second.atoms.shape[2]), np.int64)
    exponents = np.empty(atoms.shape)
    atoms[..., :split], atoms[..., split:] = first.atoms, second.atoms
    exponents[..., :split], exponents[..., split:] = first.exponents, second.exponents
    return _Terms(constants, atoms, exponents, second.join if first.single else first.join)


def _joined(parts: Sequence[_Terms], join: Join) -> _Terms:
    *stacked, rows = np.broadcast_shapes(*{part.constants.shape[:-1] for part in parts})
    shape = rows, sum(part.atoms.shape[1] for part in parts), max(part.atoms.shape[2] for part in parts)
    whole, start = (
        _Terms(np.empty((*stacked, *shape[:2])), np.zeros(shape, np.int64), np.zeros(shape), join),
        0,
    )
    for part in parts:
        _, terms, width = part.atoms.shape
        span, start = slice(start, start + terms), start + terms
        whole.constants[..., span] = part.constants
        whole.atoms[:, span, :width], whole.exponents[:, span, :width] = part.atoms, part.exponents
    return whole


class _Block(NamedTuple):
    terms: _Terms
    owner: int
    places: Integers


class _Lowering:
    """Atoms are numbered as in the form, but over all users and all helpers, needed or not."""

    def __init__(self, users: int, variables: Iterable[node.Variable], silent: Mask) -> None:
        self.users, self.silent, self.atoms = users, silent, 3 * users
        self.variables = {variable.name: self._new_atoms(variable.size) for variable in variables}
        self.first_helper = self.atoms
        self.helpers: list[_Block] = []
        self.known: dict[tuple[int, int], _Terms] = {}

    def _new_atoms(self, count: int) -> Integers:
        self.atoms += count
        return np.arange(self.atoms - count, self.atoms)

    def terms(self, expression: node.Expression, sign: int) -> _Terms:
        """`expression ** sign`, for a sign of 1 or -1."""
        key = id(expression), sign
        if key not in self.known:
            self.known[key] = self._lowered(expression, sign)
        return self.known[key]

    def _lowered(self, expression: node.Expression, sign: int) -> _Terms:
        users, adding = np.arange(self.users), Join.SUM if sign > 0 else Join.HARMONIC
        match expression:
            case node.Constant(value):
                return _constant(sign * np.log(np.atleast_1d(value)))
            case node.Variable(name):
                return _monomial(np.zeros(expression.size), self.variables[name], sign)
            case node.Powers(network):
                return _monomial(
                    sign * np.log(network.max_power * ~self.silent), 2 * self.users + users, sign
                )
            case node.Received("sinr"):
                return _monomial(np.zeros(self.users), users, sign)
            case node.Received(_, powers):
                per_nat = sign * np.log(powers.uplink.bandwidth / np.log(2))
                return _monomial(np.full(self.users, per_nat), self.users + users, sign)
            case node.Product(factors):
                parts = [self.terms(factor, sign) for factor in factors]
                widest = max(range(len(parts)), key=lambda at: parts[at].atoms.shape[1])
                return reduce(
                    _times, (one if at == widest else self.single(one) for at, one in enumerate(parts))
                )
            case node.Raised(base, exponent):
                part, scale = self.terms(base, -sign if (exponent < 0).any() else sign), abs(exponent)
                if not scale.ndim and scale == 1:
                    return part
                part, scale = self.single(part), np.broadcast_to(scale, expression.size)[:, None]
                exponents = part.exponents * scale[..., None]
                atoms = np.broadcast_to(part.atoms, exponents.shape)
                return _Terms(np.where(scale > 0, part.constants * scale, 0.0), atoms, exponents)
            case node.Entries(whole, index):
                return self.terms(whole, sign).rows(index.ravel())
            case node.Sum(terms):
                return _joined([self.joinable(term, sign, adding) for term in terms], adding)
            case node.Combination(matrix, vector):
                matrix = np.atleast_2d(matrix)
                # Each row's nonzero columns first, so that a sparse matrix gives few terms.
                columns = (matrix == 0).argsort(kind="stable")[:, : max(np.count_nonzero(matrix, 1).max(), 1)]
                weights = np.take_along_axis(matrix, columns, 1).ravel()
                chosen = self.joinable(vector, sign, adding).rows(columns.ravel())
                scaled = chosen.constants + sign * np.log(weights)[:, None]
                constants = np.where(weights[:, None] > 0, scaled, -sign * np.inf)
                return chosen._replace(constants=constants).regrouped(len(matrix), adding)
            case node.Reduction(how, vector):
                return self._reduced(how, vector, sign, adding)
        raise ValueError(f"a program can't hold a {type(expression).__name__}")

    def _reduced(self, how: str, vector: node.Expression, sign: int, adding: Join) -> _Terms:
        above = (how == "max") == (sign > 0)
        if vector.size == 1 and not (how in ("max", "min") and above):
            return self.terms(vector, sign)
        if how in ("sum", "mean"):
            total = self.joinable(vector, sign, adding).regrouped(1, adding)
            return total._replace(constants=total.constants - sign * np.log(vector.size) * (how == "mean"))
        part = self.terms(vector, sign)
        if how == "geomean":
            part = self.single(part)
            constants = np.fmax(part.constants.mean(-2, keepdims=True), -np.inf)
            return _Terms(
                constants, part.atoms.reshape(1, 1, -1), part.exponents.reshape(1, 1, -1) / vector.size
            )
        if not above:
            return self.single(part).regrouped(1, Join.LEAST)
        helper = self._new_atoms(1)
        self._keep_above(helper.repeat(vector.size), part)
        level = part.level().max(-1, keepdims=True)
        return _monomial(level, helper, 1)

    def joinable(self, expression: node.Expression, sign: int, join: Join) -> _Terms:
        part = self.terms(expression, sign)
        return part if part.join == join else self.single(part)

    def single(self, part: _Terms) -> _Terms:
        """The same rows with one term each, through helpers if need be."""
        if part.single:
            return part
        helpers = self._new_atoms(len(part.atoms))
        self._keep_above(helpers, part)
        return _monomial(part.level(), helpers, 1)

    def _keep_above(self, helpers: Integers, part: _Terms) -> None:
        self.helpers.append(
            _Block(_times(part, _monomial(np.zeros(len(helpers)), helpers, -1)), Owner.HELPER, helpers)
        )


class _Rows(NamedTuple):
    """The fields of the form that follow its `columns`."""

    joins: Integers
    owners: Integers
    places: Integers
    term_rows: Integers
    constants: Vector
    entry_terms: Integers
    entry_atoms: Integers
    exponents: Vector


def _live(block: _Block, wanted: Mask | bool = True) -> _Rows:
    """The block without its zero terms, and without the rows that are zero or not wanted."""
    part = block.terms
    stacked = tuple(range(part.constants.ndim - 2))
    terms = np.isfinite(part.constants).any(stacked) & (wanted & (part.level() == 0).any(stacked))[:, None]
    counts = terms.sum(1)
    places, counts = block.places[counts > 0], counts[counts > 0]
    exponents = part.exponents[terms]
    entries = exponents.nonzero()
    return _Rows(
        np.where(counts > 1, part.join, Join.SUM),
        np.full(len(counts), block.owner),
        places,
        np.arange(len(counts)).repeat(counts),
        np.maximum(part.constants[..., terms], _NEGLIGIBLE),
        entries[0],
        part.atoms[terms][entries],
        exponents[entries],
    )


def _stacked(blocks: list[_Rows]) -> _Rows:
    leading = max(block.constants.shape[:-1] for block in blocks)
    rows = terms = 0
    for at, block in enumerate(blocks):
        constants = block.constants
        if constants.shape[:-1] != leading:
            constants = np.broadcast_to(constants, (*leading, len(block.term_rows)))
        blocks[at] = block._replace(
            term_rows=block.term_rows + rows, constants=constants, entry_terms=block.entry_terms + terms
        )
        rows, terms = rows + len(block.joins), terms + len(block.term_rows)
    return _Rows(*(np.concatenate(column, axis=-1) for column in zip(*blocks, strict=True)))


def _stated(
    lowering: _Lowering, goal: node.Expression, sign: int, constraints: Sequence[node.Constraint]
) -> list[_Rows]:
    objective = lowering.terms(goal, sign)
    if objective.level().all():
        raise ValueError(
            f"the objective {goal} is 0 or infinite at its best, so there is nothing to solve. A user whose "
            "rate appears nowhere is idle: add a constraint on the rates, or remove the constant 0"
        )
    blocks = [_live(_Block(objective, Owner.OBJECTIVE, np.zeros(1, np.int64)))]
    for owner, constraint in enumerate(constraints):
        for side in (1, -1) if constraint.equal else (1,):
            part, places = lowering.terms(constraint.ratio, side), np.arange(constraint.ratio.size)
            # The reverse rows of an equality have their places inverted, bit by bit.
            blocks.append(_live(_Block(part, owner, places if side > 0 else ~places)))
    used = np.zeros(lowering.atoms, bool)
    for block in blocks:
        used[block.entry_atoms] = True
    for helper in reversed(lowering.helpers):
        blocks.append(_live(helper, used[helper.places]))
        used[blocks[-1].entry_atoms] = True
    return blocks


def _check_possible(lowering: _Lowering, constraint: node.Constraint) -> None:
    for side in (1, -1) if constraint.equal else (1,):
        if (hopeless := np.atleast_2d(lowering.terms(constraint.ratio, side).level() > 0).all(0)).any():
            raise ValueError(
                f"no point can meet {constraint}: in entry {hopeless.argmax()}, a positive quantity must be "
                "0 or infinite. To keep a user silent, leave its rate out of the program"
            )


def lower(
    network: Network | None,
    variables: Sequence[node.Variable],
    goal: node.Expression,
    maximize: bool,
    constraints: Sequence[node.Constraint],
) -> StandardForm:
    """The form's rows are the objective, the constraints, the helpers and the power limits."""
    users, sign = network.users if network else 0, -1 if maximize else 1
    with np.errstate(divide="ignore", invalid="ignore"):
        lowering = _Lowering(users, variables, np.zeros(users, bool))
        blocks = _stated(lowering, goal, sign, constraints)
        # A user is idle if nothing asks for its rate, its SINR or more of its power.
        active = np.zeros(users, bool)
        for block in blocks:
            asked = (block.entry_atoms < 2 * users) | (
                (block.entry_atoms < 3 * users) & (block.exponents < 0)
            )
            active[block.entry_atoms[asked] % max(users, 1)] = True
        if not active.all():
            lowering = _Lowering(users, variables, ~active)
            blocks = _stated(lowering, goal, sign, constraints)
        for constraint in constraints:
            _check_possible(lowering, constraint)
        if network is not None:
            limits = _monomial(np.log(active.astype(float)), 2 * users + np.arange(users), 1)
            if network.shared_limits is not None:
                limits = lowering.terms(node.Combination(network.shared_limits, node.Powers(network)), 1)
            blocks.append(_live(_Block(limits, Owner.POWER_LIMIT, np.arange(len(limits.atoms)))))
    rows = _stacked(blocks)
    kept = np.arange(lowering.atoms) < lowering.first_helper
    kept[rows.entry_atoms] = True
    kept[: 3 * users] = np.tile(active, 3)
    renumbered, before = kept.cumsum() - 1, 2 * int(active.sum())
    helping = rows.owners == Owner.HELPER
    rows.places[helping] = renumbered[rows.places[helping]] - before
    normalized = Normalized.of(network, active.astype(float)) if network else Normalized.empty()
    return StandardForm(
        normalized, int(kept.sum()) - before, *rows._replace(entry_atoms=renumbered[rows.entry_atoms])
    )
