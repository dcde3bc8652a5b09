"""Pyomo: HiGHS for linear and integer programs, and IPOPT or its port POUNCE for smooth ones."""

import math
import threading
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import SolutionStatus
from pyomo.core.expr import LinearExpression
from scipy import sparse

from powerctl.engines.forms import Algebra, Engine, EngineFailure, LinearProgram, SmoothProgram, Vector

# Pyomo swaps the process's output streams while it solves, and hangs if two threads do so at once.
_ONE_AT_A_TIME = threading.Lock()

_ALGEBRA = Algebra(
    np.frompyfunc(pyo.exp, 1, 1),
    np.frompyfunc(pyo.log, 1, 1),
    np.frompyfunc(lambda x: pyo.log(1 + x), 1, 1),
    lambda values: values.sum(keepdims=True),
)
_INTERIOR_POINT = {"tol": 1e-10, "bound_relax_factor": 0, "max_iter": 1000}


def _dot(coefficients: Vector, variables: Any) -> Any:
    return LinearExpression(linear_coefs=coefficients.tolist(), linear_vars=list(variables))


def _build(form: LinearProgram | SmoothProgram) -> Any:
    model = pyo.ConcreteModel()
    whole = isinstance(form, LinearProgram) and form.integer
    bounds = dict(enumerate(zip(form.lower.tolist(), form.upper.tolist(), strict=True)))
    model.x = pyo.Var(range(len(bounds)), domain=pyo.Integers if whole else pyo.Reals, bounds=bounds)
    model.rows = pyo.ConstraintList()
    x = np.fromiter(model.x.values(), dtype=object)
    if isinstance(form, LinearProgram):
        model.cost = pyo.Objective(expr=_dot(form.cost, x))
        rows = sparse.csr_array(form.rows)
        for start, stop, limit in zip(rows.indptr, rows.indptr[1:], form.limits.tolist(), strict=False):
            model.rows.add((None, _dot(rows.data[start:stop], x[rows.indices[start:stop]]), limit))
        return model
    model.x.set_values(dict(enumerate(form.start.tolist())))
    terms = form.model(x, _ALGEBRA)
    model.cost = pyo.Objective(expr=terms.objective[0])
    for lower, group in ((None, terms.at_most_zero), (0, terms.zero)):
        for vector in group:
            for expression in vector:
                model.rows.add((lower, expression, 0))
    return model


class PyomoEngine(Engine):
    def __init__(self, solver: str | None = None, seconds: float = math.inf) -> None:
        if solver == "pounce":
            import pyomo_pounce  # noqa: F401  Importing it registers the solver.
        super().__init__(solver, seconds)

    def run(self, form: LinearProgram | SmoothProgram) -> Vector:
        with _ONE_AT_A_TIME:
            model, seconds = _build(form), self.remaining()
            options = {"mip_rel_gap": 0, "mip_abs_gap": 0} if self.solver == "highs" else _INTERIOR_POINT
            # A new solver object each time, because one keeps the limits of its earlier calls.
            answer = SolverFactory(self.solver).solve(
                model,
                load_solutions=False,
                raise_exception_on_nonoptimal_result=False,
                time_limit=seconds if seconds < math.inf else None,
                solver_options=options,
            )
            if answer.solution_status == SolutionStatus.noSolution:
                raise EngineFailure(f"{self.solver} ended with {answer.termination_condition.name}")
            values = answer.solution_loader.get_vars()
        # A variable in no row and no cost never reaches the solver; any value in its bounds will do.
        return np.array([values.get(variable, 0.0) for variable in model.x.values()], dtype=float)
