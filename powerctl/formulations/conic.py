"""The standard form as an exponential-cone program."""

import math
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy import sparse

from powerctl.engines.forms import ConicProgram, Engine, Unbounded
from powerctl.formulations.programs import exponents, through_program
from powerctl.searches.successive import local_optimum
from problems.checks import Integers, Vector
from problems.language.form import EDGE, StandardForm


@cache
def _quadrature(most_nats: int) -> tuple[Vector, Vector]:
    """The fewest Gauss-Legendre nodes and weights on [0, 1] that integrate exp(nats t) to 1e-10."""
    for count in range(2, 100):
        nodes, weights = leggauss(count)
        nodes, weights = (nodes + 1) / 2, weights / 2
        if abs(most_nats * (weights @ np.exp(most_nats * nodes)) / math.expm1(most_nats) - 1) < 1e-10:
            break
    return nodes, weights


def _sums(logarithms: Any, groups: Integers) -> Any:
    """The sum of the exponentials in each group."""
    _, row = np.unique(groups, return_inverse=True)
    return sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row))))) @ cp.exp(logarithms)


def _received(form: StandardForm, x: Any, heard: Integers, rated: Integers) -> tuple[Any, Any, list[Any]]:
    """The log SINRs of the users in `heard`, the log nats of those of them at `rated`, and their cones."""
    coupling, noise = form.network.coupling[heard], form.network.noise[heard]
    log_heard, (victim, source) = cp.Variable(len(heard)), coupling.nonzero()
    shares = cp.exp(np.log(noise) - log_heard)
    if len(victim):
        by_victim = sparse.eye_array(len(heard), format="csc")[:, victim]
        shares += by_victim @ cp.exp(np.log(coupling[victim, source]) + x[source] - log_heard[victim])
    log_sinr, cones = x[heard] - log_heard, [shares <= 1]
    if not len(rated):
        return log_sinr, np.empty(0), cones
    # expm1(nats) <= sinr isn't DCP as written, but expm1(r) = r * integral(exp(r t), t=0..1), and a
    # quadrature turns the integral into a sum of exponentials.
    nats, log_nats = cp.Variable(len(rated)), cp.Variable(len(rated))
    most = np.log1p(1 / (coupling[rated, heard[rated]] + noise[rated])).max()
    nodes, weights = _quadrature(math.ceil(most))
    user, node = np.divmod(np.arange(len(rated) * len(nodes)), len(nodes))
    terms = np.log(weights[node]) + cp.multiply(nodes[node], nats[user]) + (log_nats - log_sinr[rated])[user]
    return log_sinr, log_nats, [*cones, cp.exp(log_nats) <= nats, _sums(terms, user) <= 1]


def lowered(form: StandardForm, boxed: bool = False) -> ConicProgram:
    """The form must be convex. A row of one term is linear, and only what the rows use gets cones."""
    users, matrix, used = form.users, exponents(form), np.zeros(2 * form.users + form.columns, bool)
    used[form.entry_atoms] = True
    heard = np.flatnonzero(used[:users] | used[users : 2 * users])
    rated = np.flatnonzero(used[users + heard])
    # Variables are counted from their start, so that the solver's are near zero in any unit.
    x = cp.Variable(form.columns) + np.where(np.arange(form.columns) < users, 0, form.start())
    constraints: list[Any] = []
    atoms = x
    if len(heard):
        log_sinr, log_nats, constraints = _received(form, x, heard, rated)
        atoms = cp.hstack([log_sinr, log_nats, x] if len(rated) else [log_sinr, x])
        matrix = matrix[:, np.r_[heard, users + heard[rated], 2 * users : len(used)]]

    def terms(chosen: Any) -> Any:
        return matrix[chosen] @ atoms + form.constants[chosen]

    goal, alone = form.term_rows == 0, np.diff(form.row_starts)[form.term_rows] == 1
    if (linear := alone & ~goal).any():
        constraints.append(terms(linear) <= 0)
    if (summed := ~alone & ~goal).any():
        constraints.append(_sums(terms(summed), form.term_rows[summed]) <= 1)
    if boxed:
        constraints += [x >= -EDGE, x <= EDGE]
    objective = terms(goal)[0] if alone[0] else cp.log_sum_exp(terms(goal))
    return ConicProgram(cp.Problem(cp.Minimize(objective), constraints), x)


def minimize(form: StandardForm, engine: Engine) -> Vector:
    if not form.convex:
        return local_optimum(form, partial(minimize, engine=engine), engine.deadline)
    try:
        return engine(lowered(form))
    except Unbounded:  # The box costs accuracy, so it is only drawn to see which variable runs into it.
        return engine(lowered(form, boxed=True))


solve = partial(through_program, minimize)
