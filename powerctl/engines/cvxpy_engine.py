"""CVXPY: Clarabel and ECOS for conic and linear programs, and HiGHS for linear and integer ones."""

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from powerctl.engines.forms import ConicProgram, Engine, EngineFailure, LinearProgram, Unbounded, Vector

_ECOS_STEPS = 300
# Interior-point steps can jam against an exponential cone. If the solver itself reports that, it starts
# again with its next settings.
_SETTINGS: dict[str | None, list[dict[str, Any]]] = {
    "clarabel": [
        {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9, "max_step_fraction": fraction}
        for fraction in (0.9, 0.7)
    ],
    "ecos": [
        {"abstol": accuracy, "reltol": accuracy, "feastol": accuracy, "max_iters": _ECOS_STEPS}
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
        point, status = None, None
        for settings in _SETTINGS[self.solver]:
            if point is not None and self.expired:
                break
            try:
                clock = self._clock(program.model)
                status = self._solve(program.model, settings | clock)
            except cp.SolverError:
                continue
            if program.wanted.value is not None:
                point = np.array(program.wanted.value, dtype=float)
            if status == cp.USER_LIMIT and clock.get("max_iters", math.inf) < _ECOS_STEPS:
                self.deadline = -math.inf  # Its steps stood for the time.
            if status not in cp.settings.INACCURATE or status == cp.USER_LIMIT:
                break
        if point is None:
            failure = Unbounded if status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE) else EngineFailure
            raise failure(f"{self.solver} " + (f"ended with the status {status}" if status else "gave up"))
        return point

    def _solve(self, model: Any, settings: dict[str, Any]) -> str:
        with warnings.catch_warnings():
            # "May be inaccurate" adds nothing: the judge measures how accurate the point is.
            warnings.simplefilter("ignore")
            model.solve(solver=str(self.solver).upper(), warm_start=False, **settings)
        return str(model.status)

    def _clock(self, model: Any) -> dict[str, Any]:
        """The setting that stops the solver in time."""
        if self.deadline == math.inf:
            return {}
        # CVXPY keeps what it compiles here, so that doesn't come on top of the solver's seconds.
        self.remaining()
        model.get_problem_data(str(self.solver).upper())
        seconds = self.remaining()
        if self.solver != "ecos":
            return {"time_limit": seconds}
        # ECOS can only count steps. Its first is timed, and is the longest, as it includes the start.
        self._solve(model, {"max_iters": 1})
        steps = (self.remaining() - model.solver_stats.setup_time) / max(model.solver_stats.solve_time, 1e-9)
        return {"max_iters": int(np.clip(steps, 1, _ECOS_STEPS))}
