"""What a user's subclass of a named problem really states."""

from dataclasses import fields
from typing import Any

import numpy as np

from problems.base import Problem
from problems.language.program import Program
from problems.power.base import PowerProblem

_SCORING = {"evaluate", "outcome", "objective", "violation", "nested", "gap_scale", "maximize", "finish"}


def named_kind(problem: Problem[Any]) -> type[Any]:
    """The nearest class of this package."""
    return next(kind for kind in type(problem).__mro__ if kind.__module__.startswith("problems."))


def _overrides(problem: Problem[Any]) -> set[str]:
    ours = named_kind(problem).__mro__
    return {name for kind in type(problem).__mro__ if kind not in ours for name in vars(kind)}


def stated(problem: Problem[Any]) -> Problem[Any]:
    """The problem itself or, if its class states another program than the one that it inherits, that one."""
    if type(problem).__module__.startswith("problems.") or not isinstance(problem, PowerProblem):
        return problem
    if "program" not in _overrides(problem):
        return problem
    try:
        inherited = named_kind(problem).program(problem)
    except ValueError:
        return problem.statement
    return problem if _same(problem.statement, inherited) else problem.statement


def rescored(problem: Problem[Any]) -> bool:
    """Whether it scores points in its own way, so that the proofs of its parent class don't apply."""
    if type(problem).__module__.startswith("problems."):
        return False
    return bool(_overrides(problem) & _SCORING)


def _same(first: Program, second: Program) -> bool:
    arrays = [field.name for field in fields(first.form) if field.name != "network"]
    alike = all(np.array_equal(getattr(first.form, name), getattr(second.form, name)) for name in arrays)
    same_users = np.array_equal(first.form.network.active, second.form.network.active)
    return alike and same_users and first.maximize == second.maximize and first.uplink is second.uplink
