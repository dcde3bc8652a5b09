"""Run a backend, and judge its point with the problem's own mathematics."""

import math
from time import perf_counter
from typing import Any

from powerctl.backend import Backend, BackendError, Infeasible, Limits
from powerctl.catalog import NATIVE, choose
from powerctl.result import Result, SolveError, Status
from problems import Problem
from problems.base import VALIDITY
from problems.checks import number

_DEFAULT_LIMITS = Limits()
_GRADING_SECONDS = 1.0


def solve(
    problem: Problem[Any],
    backend: str | Backend = "native",
    *,
    tolerance: float = 1e-6,
    time_limit: float | None = None,
) -> Result:
    """Solve `problem`, and say how good the answer provably is.

    The result is `optimal` if its relative gap to a proven bound is within `tolerance`, and `feasible`
    otherwise. Raises `SolveError` if there is no valid point, and `BackendError` if the backend is unknown,
    doesn't support the problem or isn't installed. `time_limit` is in seconds.
    """
    limits = checked_limits(tolerance, time_limit)
    result = attempt(problem, choose(problem, backend, limits), limits)
    if result.solution is None:
        raise SolveError(result)
    return result


def checked_limits(tolerance: float, time_limit: float | None) -> Limits:
    if time_limit is None and tolerance == _DEFAULT_LIMITS.tolerance:
        return _DEFAULT_LIMITS
    seconds = math.inf if time_limit is None else number("time_limit", time_limit, positive=True)
    return Limits(number("tolerance", tolerance, positive=True), seconds)


def attempt(problem: Problem[Any], backend: Backend, limits: Limits) -> Result:
    """`solve` on a backend that is known to fit, with a failure as a result and not an exception."""
    kind = type(problem)
    method = backend.method(kind)
    start = perf_counter()
    try:
        try:
            point = method(problem, limits)
        finally:
            seconds = perf_counter() - start
        if backend is NATIVE:
            point, bound = point
        solution, objective = _score(problem, point)
    except BackendError:
        raise
    except Exception as error:  # Each library has exceptions of its own, and a user's backend may raise any.
        proof = error if backend is NATIVE else _native_verdict(problem, limits)
        if isinstance(proof, Infeasible):
            return Result(kind, backend.name, Status.INFEASIBLE, seconds, message=str(proof))
        return Result(kind, backend.name, Status.FAILED, seconds, message=str(error) or repr(error))
    if backend is not NATIVE:
        bound = _native_verdict(problem, limits)
    if bound is None or isinstance(bound, Infeasible):
        return Result(kind, backend.name, Status.FEASIBLE, seconds, solution, objective)
    return graded(
        kind, backend.name, limits, seconds, solution, objective, bound, problem.gap_scale(solution)
    )


def graded(
    kind: type,
    backend: str,
    limits: Limits,
    seconds: float,
    solution: Any,
    objective: float,
    bound: float,
    scale: float | None,
) -> Result:
    """The result for a valid point and a proven bound."""
    bound = float(bound)
    gap = _gap(objective, bound, scale)
    status = Status.OPTIMAL if gap <= limits.tolerance else Status.FEASIBLE
    return Result(kind, backend, status, seconds, solution, objective, bound, gap)


def _gap(objective: float, bound: float, scale: float | None = None) -> float:
    # Unsigned: a point that beats the bound leans on the constraints' tolerance, and is no optimum either.
    distance = abs(objective - bound)
    if scale is None:
        scale = max(abs(objective), abs(bound))
    return float(distance / scale) if scale else (math.inf if distance else 0.0)


def _score(problem: Problem[Any], point: Any) -> tuple[Any, float]:
    """The solution and objective of a valid point. Raises ValueError for any other."""
    solution = problem.evaluate(point)
    objective = float(problem.objective(solution))
    if not math.isfinite(objective):
        raise ValueError(f"the point's objective is {objective}")
    if violation := problem.violation(solution):
        raise ValueError(f"the point is not valid: {violation}")
    if nested := problem.nested(solution):
        inner, inner_point = nested
        gap = _gap(_score(inner, inner_point)[1], NATIVE.method(type(inner))(inner, _DEFAULT_LIMITS).bound)
        if not gap <= VALIDITY:
            raise ValueError(
                f"the point is not valid: it is {gap:.1e} short of solving {type(inner).__name__}"
            )
    return solution, objective


def _native_verdict(problem: Problem[Any], limits: Limits) -> float | Infeasible | None:
    """The native solver's bound or its proof of infeasibility, by which other backends are graded."""
    if type(problem) not in NATIVE.methods:
        return None
    # A short limit is meant for the backend, and shouldn't loosen the bound that grades it.
    limits = limits._replace(seconds=max(limits.seconds, _GRADING_SECONDS))
    try:
        bound: float | None = NATIVE.method(type(problem))(problem, limits).bound
    except Infeasible as proof:
        return proof
    except (BackendError, TimeoutError):  # Past the native solver's size limit, or out of time.
        return None
    return bound
