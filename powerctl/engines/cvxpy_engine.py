"""CVXPY: Clarabel and ECOS for conic and linear programs, and HiGHS for linear and integer ones."""

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from powerctl.engines.forms import ConicProgram, Engine, EngineFailure, LinearProgram, Vector

# Interior-point steps can jam against an exponential cone. If the solver itself reports that, it starts
# again with its next settings.
_SETTINGS: dict[str | None, list[dict[str, Any]]] = {
    "clarabel": [
        {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9, "max_step_fraction": fraction}
        for fraction in (0.9, 0.7)
    ],
    "ecos": [
        {"abstol": accuracy, "reltol": accuracy, "feastol": accuracy, "max_iters": 300}
        for accuracy in (1e-9, 1e-8)
    ],
    "highs": [{"mip_rel_gap": 0, "mip_abs_gap": 0}],
}


def _linear(form: LinearProgram) -> ConicProgram:
    x = cp.Variable(len(form.cost), integer=form.integer, bounds=[form.lower, form.upper])
    constraints = [form.rows @ x <= form.limits] if len(form.limits) else []
    return ConicProgram(cp.Problem(cp.Minimize(form.cost @ x), constraints), x)


class CvxpyEngine(Engine):
    def run(self, form: LinearProgram | ConicProgram) -> Vector:
        program = _linear(form) if isinstance(form, LinearProgram) else form
        point, complaint = None, ""
        for settings in _SETTINGS[self.solver]:
            seconds = self.remaining()
            limit = {"time_limit": seconds} if seconds < math.inf else {}
            try:
                with warnings.catch_warnings():
                    # "May be inaccurate" adds nothing: the judge measures how accurate the point is.
                    warnings.simplefilter("ignore")
                    program.model.solve(
                        solver=str(self.solver).upper(), warm_start=False, **settings, **limit
                    )
            except cp.SolverError:
                complaint = "gave up"
                continue
            complaint = f"ended with the status {program.model.status}"
            if program.wanted.value is not None:
                point = np.array(program.wanted.value, dtype=float)
            if program.model.status not in cp.settings.INACCURATE or program.model.status == cp.USER_LIMIT:
                break
        if point is None:
            raise EngineFailure(f"{self.solver} {complaint}")
        return point
