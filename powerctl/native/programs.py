"""The native solver for any program, and what the fast paths share with it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from powerctl.backend import Candidate, Limits, UnsupportedProblem
from powerctl.native.interior_point import Answer, minimize
from powerctl.searches.programs import checked_program, dense_form, solve_program
from powerctl.searches.successive import local_optimum
from problems import PowerProblem, Program
from problems.base import VALIDITY
from problems.certificates import Tangent
from problems.checks import MAX_USERS, Vector
from problems.language.expressions import MAX_VARIABLES
from problems.language.form import StandardForm
from problems.normalized import Normalized

# Solvers aim this far below the default tolerance: the last Newton step is cheap.
_GAP = 1e-9
# Up to here a kernel ends within a blink. Past it, it reads the clock even with no limit, to notice Ctrl-C.
_QUICK_USERS = 100


def aim(limits: Limits) -> float:
    """The gap at which a solver stops."""
    return _GAP if limits.tolerance >= 10 * _GAP else max(limits.tolerance / 10, 1e-14)


def watched(limits: Limits, users: int) -> float:
    """The seconds to give a kernel."""
    return limits.seconds if users <= _QUICK_USERS else min(limits.seconds, 1e9)


def written_out(problem: PowerProblem[Any]) -> Normalized:
    network = problem.normalized
    if network.users > MAX_USERS:
        raise UnsupportedProblem(
            f"{type(problem).__name__} takes up to {MAX_USERS:,} users, not {network.users:,}. These take "
            "more: MaxRounds, MinMaxLatency, MaxMinRate, MinPower, RoundGap and WeightedEnergyStraggler"
        )
    return network.written_out()


def general(problem: Program | PowerProblem[Any], limits: Limits) -> Candidate:
    """The optimum of a convex program, or a local one of any other."""
    return solve_program(problem, partial(_search, aim(limits), limits.stop()))


def _search(gap: float, stop: float, form: StandardForm) -> tuple[Vector, Tangent | None]:
    if form.convex:
        point, _, _, certificate = solve_convex(form, gap, stop)
        return point, certificate
    point = local_optimum(form, lambda convex: minimize(convex, gap / 10, stop).point, stop)
    return point, _refute_convex_rows(form, point, gap, stop)


def second_opinion(problem: PowerProblem[Any], limits: Limits) -> Callable[[], Candidate] | None:
    """The general solver, for when rounding keeps a fast path from its proof."""
    network = problem.normalized
    if network.users > MAX_VARIABLES // 3 or network.sparse or problem.count:
        return None
    return partial(_general_until, problem, limits, limits.stop())


def _general_until(problem: PowerProblem[Any], limits: Limits, stop: float) -> Candidate:
    return general(problem, limits.until(stop))


def solve_convex(form: StandardForm, gap: float, stop: float = math.inf) -> Answer:
    """`minimize` or, if that finds no point, the nearest miss with the proof that it is the nearest."""
    answer = minimize(form, gap, stop)
    if (answer.value < math.inf and answer.bound < math.inf) or time.perf_counter() > stop:
        return answer
    point, excess, _, proof = minimize(form.elastic(), gap, stop)
    if excess < VALIDITY:
        return answer._replace(point=point[:-1])
    return Answer(point[:-1], math.inf, math.inf, Tangent(proof.point[:-1], proof.multipliers[:-1]))


def _refute_convex_rows(form: StandardForm, point: Vector, gap: float, stop: float) -> Tangent | None:
    """If no valid point was found, the convex constraints alone may show that there is none."""
    if form.at(point).rows[1:].max(initial=0) <= VALIDITY:
        return None
    convex = form.convex_at(point)
    # The other rows are made so loose that they never bind.
    loose = replace(convex, constants=convex.constants - 1e3 * ~form.convex_rows[convex.term_rows])
    proof = minimize(loose.elastic(), gap, stop, np.append(point, 0.0)).certificate
    return Tangent(proof.point[:-1], proof.multipliers[:-1] * form.convex_rows[1:])


def multipliers_at(program: Program, solution: Any) -> Vector:
    """The multipliers of a convex program's optimum, or of any other's local optimum at `solution`."""
    form = dense_form(checked_program(program))
    if not form.convex:
        form = form.convex_at(program.logarithms(solution))
    return minimize(form, _GAP / 10).certificate.multipliers
