"""One suite for every pair of problem and backend in the catalog."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import powerctl as pc
from powerctl.catalog import CATALOG
from tests.backends import needs
from tests.networks import POWER_KINDS, harsh, ordinary
from tests.strategies import bit_schedules, block_assignments, independent_sets

INSTANCES = {
    **{kind: ordinary(kind, most_users=4) for kind in POWER_KINDS},
    pc.BitSchedule: bit_schedules(),
    pc.IndependentSetSchedule: independent_sets(),
    pc.BlockAssignment: block_assignments(),
}
POINTS = {pc.BitSchedule: "bits", pc.IndependentSetSchedule: "chosen", pc.BlockAssignment: "blocks"}
PAIRS = [
    pytest.param(kind, backend.name, id=f"{kind.__name__}-{backend.name}", marks=needs(backend.name))
    for backend in CATALOG
    for kind in backend.methods
    if backend.usual
]
EXAMPLES = int(os.environ.get("POWERCTL_TEST_EXAMPLES", 5))


def few(examples):
    quiet = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(max_examples=examples, suppress_health_check=quiet)


def is_exact(kind, backend):
    return not (
        kind is pc.MaxSumRate
        or backend in ("greedy", "qaoa")
        or (kind, backend) == (pc.BitSchedule, "reference")
    )


def check_honest(problem, result, native):
    """The result's figures are those of its point, and its status is earned."""
    point = getattr(result.solution, POINTS.get(type(problem), "powers"))
    solution = problem.evaluate(
        (point, result.solution.theta) if isinstance(problem, pc.BalancedWeight) else point
    )
    assert problem.violation(solution) is None
    assert problem.objective(solution) == pytest.approx(result.objective, rel=1e-12)
    assert (result.status == "optimal") == (result.gap <= 1e-6)
    scale = problem.gap_scale(solution) or abs(native.objective)
    if result.status == native.status == "optimal":
        assert abs(result.objective - native.objective) <= 1.01e-6 * scale


@pytest.mark.parametrize(("kind", "backend"), PAIRS)
@few(EXAMPLES)
@given(data=st.data())
def test_exact_backends_reach_the_optimum_quietly(kind, backend, data, capfd):
    problem = data.draw(INSTANCES[kind])
    result, native = pc.solve(problem, backend), pc.solve(problem)
    assert result.backend == backend
    assert capfd.readouterr() == ("", "")
    check_honest(problem, result, native)
    if kind in (pc.RoundGap, pc.BalancedWeight):
        accuracy = 1e-6 if kind is pc.RoundGap else 1e-3
        assert result.solution.exact_rounds == pytest.approx(native.solution.exact_rounds, rel=accuracy)
    elif is_exact(kind, backend):
        assert result.status == "optimal"


@pytest.mark.parametrize(("kind", "backend"), [pair for pair in PAIRS if pair.values[0] in POWER_KINDS])
@few(2)
@given(data=st.data())
def test_on_harsh_networks_a_backend_may_fail_but_never_lies(kind, backend, data):
    problem = data.draw(harsh(kind).filter(lambda problem: problem.uplink.users <= 4))
    (result,) = pc.solve_many([problem], backend)
    if result.solution is None:
        assert result.status == "failed" and result.message
    else:
        check_honest(problem, result, pc.solve(problem))


@pytest.mark.parametrize(("kind", "backend"), PAIRS)
@few(1)
@given(data=st.data())
def test_a_time_limit_is_honoured_or_refused(kind, backend, data):
    problem = data.draw(INSTANCES[kind])
    if backend == "cvxpy:ecos":
        with pytest.raises(pc.UnsupportedProblem, match="time_limit"):
            pc.solve(problem, backend, time_limit=1)
        return
    (hurried,) = pc.solve_many([problem], backend, time_limit=1e-9)
    assert hurried.solution is not None or "time limit" in hurried.message
    assert np.isfinite(pc.solve(problem, backend, time_limit=60).objective)


def test_the_catalog_covers_the_promised_table():
    smooth, conic = {"scipy", "pyomo:pounce", "pyomo:ipopt"}, {"cvxpy:clarabel", "cvxpy:ecos"}
    highs = {"scipy", "cvxpy:highs", "pyomo:highs"}
    usual = {"reference"} | smooth | conic
    promised = {
        **dict.fromkeys(POWER_KINDS, usual),
        pc.MinMaxLatency: usual | highs,
        pc.MaxMinRate: usual | highs,
        pc.MaxRounds: smooth | conic,
        pc.MaxSumRate: {"reference"} | smooth,
        pc.MinPower: conic | highs,
        pc.BitSchedule: {"reference"} | highs,
        pc.IndependentSetSchedule: {"greedy", "qaoa"} | highs,
        pc.BlockAssignment: highs,
    }
    for kind, names in promised.items():
        assert names | {"native"} <= {backend.name for backend in CATALOG if kind in backend.methods}
