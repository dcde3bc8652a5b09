"""What every solver of programs does before and after its own search."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from powerctl.backend import Candidate, UnsupportedProblem
from problems import Certificate, PowerProblem, Program
from problems.base import VALIDITY
from problems.checks import Vector
from problems.language.diagnosis import runaway, unbounded
from problems.language.expressions import MAX_VARIABLES
from problems.language.form import StandardForm
from problems.language.program import TOO_LARGE

#: A backend's point of a form, and its certificate if it has one.
Search = Callable[[StandardForm], tuple[Vector, Certificate | None]]


def solve_program(problem: Program | PowerProblem[Any], search: Search) -> Candidate:
    """The answer of `search` as a point of the problem. Raises ValueError if nothing bounds a variable."""
    program = checked_program(problem)
    if reason := unbounded(program):
        raise ValueError(reason)
    form = dense_form(program)
    point, certificate = search(form)
    if (reason := runaway(program, point)) and not form.at(point).rows[1:].max(initial=0) > VALIDITY:
        raise ValueError(reason)
    return Candidate(program.point(point), certificate)


def checked_program(problem: Program | PowerProblem[Any]) -> Program:
    """The problem's program, unless that is too large."""
    users = problem.form.users if isinstance(problem, Program) else problem.normalized.users
    if users > MAX_VARIABLES:
        named = (
            ""
            if isinstance(problem, Program)
            else f"with these arguments {type(problem).__name__} is a program: "
        )
        raise UnsupportedProblem(f"{named}{TOO_LARGE}, and this has {users:,} users")
    program = problem if isinstance(problem, Program) else problem.statement
    if program.form.columns > 2 * MAX_VARIABLES:
        raise UnsupportedProblem(
            f"{TOO_LARGE}, and as many helpers, but its maxima and products of sums bring it to "
            f"{program.form.columns:,}. Multiply those out"
        )
    return program


def dense_form(program: Program) -> StandardForm:
    form = program.form
    return replace(form, network=form.network.written_out()) if form.network.sparse else form
