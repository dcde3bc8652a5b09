"""What is wrong with a program, in its author's terms."""

import numpy as np

from problems.checks import Vector
from problems.language import expressions as node
from problems.language.form import EDGE, Owner, totals
from problems.language.program import Program

# A constraint with less than this share of the multipliers plays no part in a conflict.
_BYSTANDER = 1e-5


def why_not_convex(program: Program) -> str:
    """Names the innermost expression that is on the wrong side."""
    sides = [("the objective", program.goal, not program.maximize)]
    sides += [(f"constraint {key!r}", constraint.ratio, True) for key, constraint in program.statements]
    for where, expression, convex in sides:
        if culprit := _culprit(expression, convex):
            return f"the program is not convex: in {where}, {culprit}"
    return ""


def _culprit(expression: node.Expression, convex: bool) -> str:
    if expression.convex if convex else expression.concave:
        return ""
    own = isinstance(expression, node.Received) or (
        isinstance(expression, node.Sum | node.Combination) and not convex
    )
    if isinstance(expression, node.Reduction) and expression.how != "geomean" and expression.vector.size > 1:
        own = convex == (expression.how == "min")
    if own:
        return f"{expression} isn't {'convex' if convex else 'concave'} in the logarithms"
    inverts = isinstance(expression, node.Raised) and bool((expression.exponent < 0).any())
    return next(filter(None, (_culprit(part, convex != inverts) for part in expression.parts)))


def unbounded(program: Program) -> str:
    """Names a variable or a power that only gains by running to 0 or to infinity, if there is one."""
    form = program.form
    users, terms = form.users, len(form.term_rows)
    # A row that only limits one variable gives it no reason to move.
    rows = form.term_rows[form.entry_terms]
    pulling = ~form.own_limits()[2][rows] & (form.owners[rows] != Owner.POWER_LIMIT)
    # As a power falls, its SINR and its rate fall at most as fast, so all three count as one column.
    columns = np.where(
        form.entry_atoms < 3 * users, form.entry_atoms % max(users, 1), form.entry_atoms - 2 * users
    )
    keys, slots = np.unique(columns * terms + form.entry_terms, return_inverse=True)
    net = totals(form.exponents, slots, len(keys))
    held_up = np.bincount((keys // terms)[net < -1e-12], minlength=form.columns) > 0
    held_down = np.bincount(columns[form.exponents > 0], minlength=form.columns) > 0
    pulled = np.bincount(columns[pulling], minlength=form.columns) > 0
    falls = pulled & ~held_up & ((np.arange(form.columns) >= users) | form.convex)
    rises = pulled & ~held_down & (np.arange(form.columns) >= users)
    return _running(program, np.where(falls, -EDGE, np.where(rises, EDGE, 0.0)), 0)


def runaway(program: Program, logarithms: Vector) -> str:
    """Names a variable that a solver has taken to the edge of the box, if there is one."""
    return _running(program, logarithms, program.form.users)


def _running(program: Program, logarithms: Vector, first: int) -> str:
    far = abs(logarithms) > 0.9 * EDGE
    for variable, span in program.columns():
        if far[span].any():
            entry = int(far[span].argmax())
            name = f"{variable.name}[{entry}]" if variable.shape else variable.name
            end, limit, sign = (
                ("0", "a lower", ">=") if logarithms[span][entry] < 0 else ("infinity", "an upper", "<=")
            )
            cure = f"It lacks {limit} limit: add {name} {sign} a number"
            return f"nothing bounds {name}, which runs to {end}. {cure}"
    if far[first : program.form.users].any():
        user = np.flatnonzero(program.form.network.active)[far.argmax()]
        return (
            f"nothing bounds the power of user {user}, which runs to 0. It lacks a lower limit: "
            "add a deadline or a least rate"
        )
    return ""


def conflict(program: Program, multipliers: Vector) -> str:
    """Names the constraints on which a certificate of infeasibility rests."""
    shares = {key: np.abs(values) for key, values in program.by_constraint(multipliers).items()}
    least = _BYSTANDER * sum(share.sum() for share in shares.values())
    named = []
    for key, share in shares.items():
        if len(entries := np.flatnonzero(share > least)):
            some = f" in {'entries' if len(entries) > 1 else 'entry'} {', '.join(map(str, entries))}"
            name = program.describe(key) if key in program.constraints else f"the power limit {key}"
            named.append(name + (some if len(entries) < min(share.size, 9) else ""))
    if len(named) == 1:
        return f"no point can meet {named[0]}. Loosen it"
    return f"these conflict, so loosen one of them: {'; '.join(named)}"
