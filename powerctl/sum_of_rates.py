"""Which problems are a weighted sum of rates under convex constraints, as the `global` backend needs."""

import numpy as np

from problems import MaxSumRate, Program
from problems.checks import Vector
from problems.language.form import Join, StandardForm, totals

#: Each step of a node factors a matrix of this order, and a node can't be interrupted.
MAX_COLUMNS = 300


def objection(problem: MaxSumRate | Program) -> str | None:
    """Why the `global` backend can't take the problem, if it can't."""
    if problem.uplink is not None and problem.uplink.adaptive:
        return "has no bound for a receiver that follows the powers, but takes uplink.frozen(powers)"
    if problem.count:  # The networks of a stack differ in their numbers, not in their statement.
        return objection(problem[0]) if isinstance(problem, Program) else None
    if isinstance(problem, MaxSumRate):
        return None
    form = problem.form
    if not _is_sum_of_rates(form):
        sense = "maximizes" if problem.maximize else "minimizes"
        return f"maximizes only a weighted sum of rates, and this program {sense} {problem.goal}"
    for key, constraint in problem.statements:
        if not form.convex_rows[1:].all() and not constraint.ratio.convex:
            return f"takes only convex constraints, and {problem.describe(key)} isn't one"
    if form.columns > MAX_COLUMNS:
        return f"takes up to {MAX_COLUMNS} powers, variables and helpers, not {form.columns:,}"
    return None


def _is_sum_of_rates(form: StandardForm) -> bool:
    terms = form.row_starts[1]
    if (terms > 1 and form.joins[0] != Join.HARMONIC) or (np.diff(form.term_starts[: terms + 1]) != 1).any():
        return False
    atoms = form.entry_atoms[:terms]
    return bool(((form.users <= atoms) & (atoms < 2 * form.users) & (form.exponents[:terms] == -1)).all())


def rate_weights(form: StandardForm) -> Vector:
    """What a nat of each active user adds to the sum."""
    terms = form.row_starts[1]
    return totals(np.exp(-form.constants[:terms]), form.entry_atoms[:terms] - form.users, form.users)
