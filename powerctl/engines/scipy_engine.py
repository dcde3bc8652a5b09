"""SciPy: HiGHS for linear programs, and SLSQP or L-BFGS-B with exact derivatives for smooth ones."""

import time
from typing import Any

import numpy as np
from scipy import optimize

from powerctl.engines.forms import Algebra, Engine, EngineFailure, LinearProgram, SmoothProgram, Vector

# Complex-step differentiation: a tiny imaginary part carries the derivative, with no subtraction to round.
_STEP = 1e-60


def _first_order(function: Any, derivative: Any) -> Any:
    # NumPy's own complex versions are slow, and its complex log1p loses small arguments.
    return lambda z: function(z.real) + 1j * (z.imag * derivative(z.real))


def _sum(values: Any) -> Any:
    return values.sum(axis=-1, keepdims=True)


_REAL = Algebra(np.exp, np.log, np.log1p, _sum)
_COMPLEX = Algebra(
    _first_order(np.exp, np.exp),
    _first_order(np.log, np.reciprocal),
    _first_order(np.log1p, lambda x: 1 / (1 + x)),
    _sum,
)


class _Derivatives:
    """A smooth program's parts (objective, inequalities, equalities), each evaluated once per point."""

    def __init__(self, program: SmoothProgram) -> None:
        self.model = program.model
        self.steps = 1j * _STEP * np.eye(len(program.start))
        self.latest: dict[bool, tuple[bytes, list[Any]]] = {}

    def part(self, index: int, derivative: bool, sign: float = 1.0) -> Any:
        return lambda x: sign * self.parts(x, derivative)[index]

    def parts(self, x: Vector, derivative: bool) -> list[Any]:
        if self.latest.get(derivative, (None,))[0] != x.tobytes():
            objective, *groups = self.model(x + self.steps, _COMPLEX) if derivative else self.model(x, _REAL)
            parts = [
                objective[..., 0],
                *(np.concatenate(group, axis=-1) if group else None for group in groups),
            ]
            if derivative:
                parts = [
                    None if part is None else np.ascontiguousarray(part.imag.T) / _STEP for part in parts
                ]
            self.latest[derivative] = x.tobytes(), parts
        return self.latest[derivative][1]


class ScipyEngine(Engine):
    def run(self, form: LinearProgram | SmoothProgram) -> Vector:
        return self._linear(form) if isinstance(form, LinearProgram) else self._smooth(form)

    def _linear(self, form: LinearProgram) -> Vector:
        answer = optimize.milp(
            form.cost,
            integrality=int(form.integer),
            bounds=optimize.Bounds(form.lower, form.upper),
            constraints=optimize.LinearConstraint(form.rows, ub=form.limits),
            options={"mip_rel_gap": 0, "time_limit": self.remaining()},
        )
        if answer.x is None:
            raise EngineFailure(answer.message)
        return np.asarray(answer.x)

    def _smooth(self, form: SmoothProgram) -> Vector:
        model = _Derivatives(form)
        present = model.parts(form.start, False)
        constraints = [
            {"type": kind, "fun": model.part(index, False, -1), "jac": model.part(index, True, -1)}
            for index, kind in ((1, "ineq"), (2, "eq"))
            if present[index] is not None
        ]

        def watch_clock(x: Vector) -> None:
            if time.perf_counter() > self.deadline:
                raise StopIteration

        with np.errstate(all="ignore"):
            answer = optimize.minimize(
                model.part(0, False),
                form.start,
                jac=model.part(0, True),
                bounds=optimize.Bounds(form.lower, form.upper),
                constraints=constraints,
                method="SLSQP" if constraints else "L-BFGS-B",
                options={"maxiter": 2000, "ftol": 1e-13} | ({} if constraints else {"gtol": 1e-10}),
                callback=watch_clock,
            )
        return np.asarray(answer.x)
