"""What a backend is, what it receives and what it returns."""

import importlib.util
import math
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeAlias

from problems import Problem


class Limits(NamedTuple):
    """The relative gap that the caller wants, and the seconds that the backend may take."""

    tolerance: float = 1e-6
    seconds: float = math.inf


class Candidate(NamedTuple):
    """A native solver's answer: a point, and a proven bound on the optimum or None."""

    point: Any
    bound: Any


class Infeasible(Exception):
    """Raised by a native solver that has proved that no valid point exists, with the reason."""


#: Returns a point that the problem can evaluate; a native method returns a Candidate.
Method: TypeAlias = Callable[[Any, Limits], Any]


@dataclass(frozen=True)
class Route:
    """A method by name, so that its libraries are imported on use.

    Without an `engine`, `function` is the method itself. With one, it is a formulation,
    ``function(problem, engine) -> point``, that hands its forms to the engine's `solver`.
    """

    function: str
    engine: str | None = None
    solver: str | None = None

    @cached_property
    def method(self) -> Method:
        function: Method = resolve_name(self.function)
        if self.engine is None:
            return function
        return partial(_formulate, function, partial(resolve_name(self.engine), self.solver))


def _formulate(formulation: Any, engine: Any, problem: Problem[Any], limits: Limits) -> Any:
    return formulation(problem, engine(limits.seconds))


@dataclass(frozen=True)
class Requirement:
    """A Python module or a program on PATH, and the command that installs it."""

    name: str
    install: str
    program: bool = False

    def met(self) -> bool:
        return bool(shutil.which(self.name) if self.program else importlib.util.find_spec(self.name))


@dataclass(frozen=True, eq=False)
class Backend:
    """A way to solve some kinds of problem. Pass one to `solve` or `compare` in place of a name.

    `methods` maps each problem class to a function ``(problem, limits) -> point``. Set `timed` if those
    functions stop after ``limits.seconds``; otherwise a `time_limit` is refused. Power problems with more
    than `max_users` active users are refused too.
    """

    name: str
    methods: Mapping[type, Method | Route]
    requires: tuple[Requirement, ...] = ()
    timed: bool = False
    max_users: int | None = None

    def method(self, kind: type) -> Method:
        method = self.methods[kind]
        return method.method if isinstance(method, Route) else method


class BackendError(ValueError):
    """The chosen backend can't be used."""


class UnknownBackend(BackendError):
    """No backend has this name."""


class UnsupportedProblem(BackendError):
    """The backend doesn't solve this problem, or not at this size or under a time limit."""


class BackendNotInstalled(BackendError):
    """The backend needs a solver that isn't installed."""
