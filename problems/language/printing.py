"""Expressions as a user would have typed them."""

import numpy as np

from problems.checks import Vector
from problems.language import expressions as node

# How tightly each operation binds, which decides on parentheses.
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_MOST_PARTS = 8


def brief(values: Vector) -> str:
    """One number if all are equal, and otherwise the first and last few."""
    if (values == values.flat[0]).all():
        return f"{values.flat[0]:.7g}"
    if values.ndim > 1:
        return "[{} × {}]".format(*values.shape)
    return np.array2string(
        values, 200, separator=", ", threshold=6, edgeitems=2, formatter={"all": "{:g}".format}
    )


def text(expression: node.Expression, least: int = _SUM) -> str:
    words, binding = _words(expression)
    return words if binding >= least else f"({words})"


def _words(expression: node.Expression) -> tuple[str, int]:
    match expression:
        case node.Constant(value):
            return brief(value), _ATOM
        case node.Variable(name):
            return name, _ATOM
        case node.Received(quantity):
            return f"powers.{quantity}", _ATOM
        case node.Sum(terms):
            shown = [text(term, _PRODUCT) for term in terms[:_MOST_PARTS]]
            return " + ".join(shown + ["..."] * (len(terms) > _MOST_PARTS)), _SUM
        case node.Product(factors):
            return text(factors[0], _PRODUCT) + "".join(map(_factor, factors[1:])), _PRODUCT
        case node.Raised(base, exponent):
            return f"{text(base, _ATOM)} ** {brief(exponent)}", _POWER
        case node.Entries(whole, index):
            listed = np.array2string(index, 200, separator=", ", threshold=6, formatter={"all": str})
            return f"{text(whole, _ATOM)}[{listed}]", _ATOM
        case node.Combination(matrix, vector):
            shown_matrix = "[{} × {}]".format(*np.atleast_2d(matrix).shape)
            return f"({shown_matrix} @ {text(vector, _POWER)})", _ATOM
        case node.Reduction(how, vector):
            return f"{text(vector, _ATOM)}.{how}()", _ATOM
    return "powers", _ATOM


def _factor(factor: node.Expression) -> str:
    if isinstance(factor, node.Raised) and (factor.exponent == -1).all():
        return f" / {text(factor.base, _POWER)}"
    return f" * {text(factor, _PRODUCT)}"
