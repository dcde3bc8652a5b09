"""The one list of backends, and of how each one reaches each problem."""

import difflib
import math
from dataclasses import dataclass, field
from typing import Any

import problems
from powerctl.backend import (
    Backend,
    BackendNotInstalled,
    Limits,
    Requirement,
    Route,
    UnknownBackend,
    UnsupportedProblem,
)
from problems import PowerProblem, Problem
from problems.subclasses import stated


@dataclass(frozen=True)
class Entry:
    """How one problem is solved. Each text is ``module:function``, inside the package that the field names.

    `smooth`, `conic` and `linear` are formulations, and each brings every engine that solves its form.
    """

    kind: type[Problem[Any]]
    native: str | None = None
    reference: str | None = None
    smooth: str | None = None
    conic: str | None = None
    linear: str | None = None
    #: The linear form has no whole variables and is solved once, so conic solvers can take it too.
    continuous: bool = False
    #: The native method also takes a stack of problems.
    stacks: bool = False
    #: Further backends by name, inside `powerctl`.
    heuristics: dict[str, str] = field(default_factory=dict)


ENTRIES = (
    Entry(problems.Program, native="programs:general"),
    Entry(
        problems.WeightedEnergyLatency,
        native="methods:weighted_energy_latency",
        reference="coordinate_descent:weighted_energy_latency",
        smooth="smooth:weighted_energy_latency",
        conic="conic:weighted_energy_latency",
        stacks=True,
    ),
    Entry(
        problems.BalancedWeight,
        native="balanced_weight:balanced_weight",
        reference="coordinate_descent:balanced_weight",
        smooth="smooth:balanced_weight",
        conic="conic:balanced_weight",
    ),
    Entry(
        problems.RoundGap,
        native="round_gap:round_gap",
        reference="smoothed_sqp:round_gap",
        smooth="smooth:round_gap",
        conic="conic:round_gap",
        stacks=True,
    ),
    Entry(
        problems.MinMaxLatency,
        native="methods:min_max_latency",
        reference="bisection:min_max_latency",
        smooth="smooth:min_max_latency",
        conic="conic:min_max_latency",
        linear="linear:min_max_latency",
        stacks=True,
    ),
    Entry(
        problems.WeightedEnergyStraggler,
        native="methods:weighted_energy_straggler",
        reference="sqp:weighted_energy_straggler",
        smooth="smooth:weighted_energy_straggler",
        conic="conic:weighted_energy_straggler",
        stacks=True,
    ),
    Entry(
        problems.MaxRounds,
        native="methods:max_rounds",
        smooth="smooth:max_rounds",
        conic="conic:max_rounds",
        stacks=True,
    ),
    Entry(
        problems.MaxMinRate,
        native="methods:max_min_rate",
        reference="fixed_point:max_min_rate",
        smooth="smooth:min_max_latency",
        conic="conic:min_max_latency",
        linear="linear:min_max_latency",
        stacks=True,
    ),
    Entry(
        problems.MaxMinEfficiency,
        native="efficiency:max_min_efficiency",
        reference="dinkelbach:max_min_efficiency",
        smooth="smooth:max_min_efficiency",
        conic="conic:max_min_efficiency",
    ),
    Entry(
        problems.MaxSumRate,
        native="methods:max_sum_rate",
        reference="wmmse:max_sum_rate",
        smooth="smooth:max_sum_rate",
    ),
    Entry(problems.MinPower, native="min_power:min_power", linear="linear:min_power", continuous=True),
    Entry(
        problems.BitSchedule,
        native="bit_schedule:bit_schedule",
        reference="alaq:bit_schedule",
        linear="discrete:bit_schedule",
    ),
    Entry(
        problems.IndependentSetSchedule,
        native="independent_set:independent_set",
        linear="discrete:independent_set",
        heuristics={"greedy": "reference.greedy:independent_set", "qaoa": "reference.qaoa:independent_set"},
    ),
    Entry(
        problems.BlockAssignment,
        native="block_assignment:block_assignment",
        linear="discrete:block_assignment",
    ),
)


def _own(package: str) -> dict[type, Route]:
    named = {entry.kind: getattr(entry, package) for entry in ENTRIES}
    return {kind: Route(f"powerctl.{package}.{name}") for kind, name in named.items() if name}


def _heuristic(name: str) -> Backend:
    offered = [entry for entry in ENTRIES if name in entry.heuristics]
    routes: dict[type, Route] = {entry.kind: Route(f"powerctl.{entry.heuristics[name]}") for entry in offered}
    return Backend(name, routes, timed=True)


def _library(name: str, forms: tuple[str, ...], max_users: int, *requires: Requirement) -> Backend:
    """A library's backend. It takes each problem in the first of `forms` that the problem has."""
    library, _, solver = name.partition(":")
    engine = f"powerctl.engines.{library}_engine:{library.capitalize()}Engine"
    methods: dict[type, Route] = {}
    for entry in ENTRIES:
        written = {**vars(entry), "continuous": entry.continuous and entry.linear}
        if formulation := next((written[form] for form in forms if written[form]), None):
            methods[entry.kind] = Route(f"powerctl.formulations.{formulation}", engine, solver or library)
    # ECOS can limit its iterations but not its time.
    return Backend(name, methods, requires, timed=solver != "ecos", max_users=max_users)


def _beyond_the_papers(problem: Problem[Any]) -> str | None:
    if isinstance(problem, PowerProblem) and (
        problem.uplink.charged or problem.uplink.shared_limits is not None
    ):
        return "knows neither charged pilots nor a downlink"
    return "needs a dense network" if isinstance(problem, PowerProblem) and problem.uplink.sparse else None


_ECOS = Requirement("ecos", 'pip install "fl-powerctl[ecos]"')
_POUNCE = Requirement("pyomo_pounce", 'pip install "fl-powerctl[nlp]"')
_IPOPT = Requirement("ipopt", "conda install -c conda-forge ipopt", program=True)

NATIVE = Backend("native", _own("native"), timed=True)
CATALOG = (
    NATIVE,
    Backend("reference", _own("reference"), timed=True, max_users=5000, objection=_beyond_the_papers),
    _library("scipy", ("smooth", "linear"), 1000),
    _library("cvxpy:clarabel", ("conic", "continuous"), 500),
    _library("cvxpy:ecos", ("conic", "continuous"), 500, _ECOS),
    _library("cvxpy:highs", ("linear",), 1000),
    _library("pyomo:highs", ("linear",), 1000),
    _library("pyomo:pounce", ("smooth",), 500, _POUNCE),
    _library("pyomo:ipopt", ("smooth",), 500, _IPOPT),
    *map(_heuristic, dict.fromkeys(name for entry in ENTRIES for name in entry.heuristics)),
)


def backends(problem: Problem[Any] | type[Problem[Any]]) -> list[str]:
    """The names of the installed backends that support a problem, or a problem class."""
    return [backend.name for backend in supporting(problem) if not _missing(backend)]


def supporting(problem: Problem[Any] | type[Problem[Any]]) -> list[Backend]:
    """The backends, installed or not, that take a problem or a problem class."""
    if isinstance(problem, type):
        return [backend for backend in CATALOG if backend.supports(problem)]
    return [backend for backend in CATALOG if not _refusal(backend, problem)]


def subject(problem: Problem[Any], backend: Backend) -> Problem[Any]:
    """What the backend is given. For ours, a subclass with a program of its own is that program."""
    return stated(problem) if backend in CATALOG else problem


def _refusal(backend: Backend, problem: Problem[Any]) -> str | None:
    given = subject(problem, backend)
    if not backend.supports(type(given)):
        return f"does not support {type(problem).__name__}"
    return backend.objection(given) if backend.objection else None


def named(backend: str | Backend) -> list[Backend]:
    """The backends that a name can mean: one, or all the solvers of a bare library name."""
    if isinstance(backend, Backend):
        return [backend]
    if found := [known for known in CATALOG if backend in (known.name, known.name.partition(":")[0])]:
        return found
    names = [known.name for known in CATALOG]
    close = difflib.get_close_matches(str(backend).lower(), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise UnknownBackend(f"unknown backend {backend!r}. {hint}Choose from: {', '.join(names)}")


def choose(problem: Problem[Any], backend: str | Backend, limits: Limits) -> Backend:
    """The backend that will solve `problem`, or the BackendError that says why it can't."""
    if backend == "native" and type(problem) in NATIVE.methods:
        return NATIVE
    if not isinstance(problem, Problem):
        raise TypeError(
            f"expected a problem, such as MaxRounds(uplink, ...), and got a {type(problem).__name__}"
        )
    options = named(backend)
    fitting = [option for option in options if not _refusal(option, problem)]
    if not fitting:
        name = options[0].name if isinstance(backend, Backend) else backend
        cure = ", ".join(backends(problem)) or "a Backend of your own"
        raise UnsupportedProblem(f"{name} {_refusal(options[0], problem)}. Use one of: {cure}")
    chosen = next((option for option in fitting if not _missing(option)), fitting[0])
    if missing := _missing(chosen):
        raise BackendNotInstalled(f"{chosen.name} is not installed. Install it with: {missing.install}")
    if limits.seconds < math.inf and not chosen.timed:
        raise UnsupportedProblem(f"{chosen.name} can't honour a time_limit. Drop it, or use another backend")
    if chosen.max_users and (users := _users(problem)) > chosen.max_users:
        raise UnsupportedProblem(
            f"{chosen.name} takes up to {chosen.max_users:,} users, not {users:,}. Use native"
        )
    return chosen


def _missing(backend: Backend) -> Requirement | None:
    return next((requirement for requirement in backend.requires if not requirement.met()), None)


def _users(problem: Problem[Any]) -> int:
    if problem.count:
        return problem.uplink.users  # type: ignore[attr-defined,no-any-return]
    if isinstance(problem, problems.Program):
        return problem.form.users
    return problem.normalized.users if isinstance(problem, PowerProblem) else 0
