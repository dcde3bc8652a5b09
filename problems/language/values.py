"""The value of an expression at a point."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from problems.checks import Vector
from problems.language import expressions as node
from problems.networks.base import Network
from problems.power.allocation import Reception

_REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}


@dataclass(slots=True, eq=False)
class ProgramSolution(Reception):
    """Adds each variable's value by name in `variables`. ``solution[expression]`` gives any expression's."""

    variables: dict[str, Any]
    network: Network | None = field(repr=False)

    def __getitem__(self, expression: "node.Expression | str") -> Any:
        if isinstance(expression, str):
            return self.powers if expression == "powers" else self.variables[expression]
        if not isinstance(expression, node.Expression):
            raise TypeError(f"a solution takes an expression or a variable's name, not {expression!r}")
        network = expression.network
        # A saved or pickled solution has its own copy of the network.
        foreign = network is not None and network is not self.network and network
        if foreign and not (
            foreign.users == self.powers.shape[-1]
            and np.allclose(foreign.rates(self.powers), self.rates, 1e-9, 0)
        ):
            raise ValueError(f"{expression} belongs to another network than this solution")
        with np.errstate(all="ignore"):
            values = value(expression, self)
        return np.array(values) if expression.shape else values[..., 0][()]


def value(expression: node.Expression, point: ProgramSolution | None) -> Vector:
    """The entries along the last axis, which a scalar has too. Without a point, every unknown is 1."""
    match expression:
        case node.Constant(constant):
            return np.atleast_1d(constant)
        case node.Variable() | node.Powers() | node.Received() if point is None:
            return np.ones(expression.size)
        case node.Variable(name) if point is not None:
            if name not in point.variables:
                raise ValueError(f"the program has no variable {name}")
            given = np.asarray(point.variables[name])
            return given if expression.shape else given[..., None]
        case node.Received(quantity):
            return getattr(point, quantity)  # type: ignore[no-any-return]
        case node.Sum(terms):
            return reduce(np.add, (value(term, point) for term in terms))
        case node.Product(factors):
            product = reduce(np.multiply, (value(factor, point) for factor in factors))
            return _settled(product, expression, point)
        case node.Raised(base, exponent):
            return value(base, point) ** exponent  # type: ignore[no-any-return]
        case node.Entries(whole, index):
            return value(whole, point)[..., index.ravel()]
        case node.Combination(matrix, vector):
            entries, rows = value(vector, point), np.atleast_2d(matrix)
            if np.isfinite(entries).all():
                return entries @ rows.T  # type: ignore[no-any-return]
            return np.where(rows > 0, rows * entries[..., None, :], 0).sum(axis=-1)  # type: ignore[no-any-return]
        case node.Reduction("geomean", vector):
            return _settled(np.exp(np.log(value(vector, point)).mean(-1, keepdims=True)), expression, point)
        case node.Reduction(how, vector):
            return _REDUCTIONS[how](value(vector, point), -1, keepdims=True)  # type: ignore[no-any-return]
    assert point is not None
    return point.powers


def _settled(product: Vector, expression: node.Expression, point: ProgramSolution | None) -> Vector:
    """Zero times infinity is what its constants make it: zero bits take no time, even at a rate of zero."""
    undefined = np.isnan(product)
    if not undefined.any():
        return product
    if point is None:
        return np.where(undefined, 0.0, product)
    constant = value(expression, None)
    return np.where(undefined & ((constant == 0) | (constant == np.inf)), constant, product)
