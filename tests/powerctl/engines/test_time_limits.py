"""A time limit gives the best valid point so far, or a plain message. No test here measures time."""

import subprocess
import time

import numpy as np
import pytest

import powerctl as pc
from powerctl.engines import scipy_engine
from powerctl.engines.forms import Engine, LinearProgram, OutOfTime, SmoothProgram, Terms
from tests.backends import every_backend, needs

UPLINK = pc.CellFree().drop(users=6, seed=0)
PLAIN = "the time limit passed before the solver had a valid point"


@pytest.fixture
def run_out(monkeypatch):
    """After so many readings of the clock, the library is left a nanosecond. Gives the list of readings."""

    def after(count):
        readings, remaining = [], Engine.remaining

        def read(engine):
            readings.append(remaining(engine))
            if len(readings) < count:
                return readings[-1]
            engine.deadline = time.perf_counter()
            return 1e-9

        monkeypatch.setattr(Engine, "remaining", read)
        return readings

    return after


def by_deadline(uplink):
    """A program whose start isn't valid."""
    powers = pc.Powers(uplink)
    latency = 1e7 / powers.rates
    deadline = 1.01 * pc.solve(pc.MinMaxLatency(uplink, 1e7)).objective
    return pc.minimize((powers * latency).sum(), [latency <= deadline])


@every_backend(pc.MinMaxLatency)
@pytest.mark.parametrize("count", [1, 2, 3, 6, 9, 14])
def test_a_solver_that_is_cut_short_keeps_a_valid_point(backend, count, run_out):
    readings = run_out(count)
    result = pc.solve(pc.MinMaxLatency(UPLINK, 1e7), backend, time_limit=600)
    assert len(readings) <= count
    assert result.objective <= 1e7 / UPLINK.rates(UPLINK.max_power / np.e).min() * (1 + 1e-9)


@every_backend(pc.Program)
@pytest.mark.parametrize("count", [1, 3])
def test_without_a_valid_point_the_message_is_plain(backend, count, run_out):
    program = by_deadline(UPLINK)
    run_out(count)
    (result,) = pc.solve_many([program], backend, time_limit=600)
    assert (result.status, result.message) == (("optimal", "") if backend == "native" else ("failed", PLAIN))


@pytest.mark.parametrize("kind", [pc.BalancedWeight, pc.RoundGap])
def test_a_search_keeps_its_best_point(kind, run_out):
    problem, readings = kind(UPLINK, 1e7, 1, 25), run_out(np.inf)
    finished = pc.solve(problem, "scipy")
    run_out(len(readings) // 2)
    assert pc.solve(problem, "scipy", time_limit=600).objective > finished.objective


@pytest.mark.parametrize(
    "backend", ["cvxpy:highs", pytest.param("pyomo:pounce", marks=needs("pyomo:pounce"))]
)
@pytest.mark.parametrize("seconds", [0.1, 0.25, 0.45])
def test_a_real_limit_on_a_larger_network(backend, seconds):
    problem = pc.MinMaxLatency(pc.CellFree().drop(users=120, seed=0), 1e7)
    result = pc.solve(problem, backend, time_limit=seconds)
    assert result.bound <= result.objective < np.inf


@needs("pyomo:pounce")
def test_a_solver_that_pyomo_kills_leaves_no_raw_message(monkeypatch):
    run = subprocess.run

    def overrun(command, **options):
        if "-AMPL" in command:
            raise subprocess.TimeoutExpired(command, options["timeout"])
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", overrun)
    named, program = pc.solve_many(
        [pc.MinMaxLatency(UPLINK, 1e7), by_deadline(UPLINK)], "pyomo:pounce", time_limit=600
    )
    assert (named.status, program.status, program.message) == ("feasible", "failed", PLAIN)


def test_sqp_is_stopped_without_the_help_of_its_callback(run_out, monkeypatch):
    """SciPy before 1.17 lets a callback's StopIteration escape, so the callback must raise nothing."""
    minimize, iterates = scipy_engine.optimize.minimize, []

    def old_minimize(*arguments, callback, **options):
        def watched(x):
            iterates.append(x.copy())
            try:
                callback(x)
            except StopIteration:
                pytest.fail("the callback raised StopIteration")

        return minimize(*arguments, callback=watched, **options)

    def model(x, algebra):
        return Terms(algebra.exp(x).sum(axis=-1, keepdims=True), [-x[..., :1] - 2 * x[..., 1:]])

    monkeypatch.setattr(scipy_engine.optimize, "minimize", old_minimize)
    run_out(4)
    point = scipy_engine.ScipyEngine()(SmoothProgram(model, np.ones(2), np.full(2, -9.0), np.full(2, 9.0)))
    assert 2 <= len(iterates) <= 4
    assert point == pytest.approx(iterates[-1])


@pytest.mark.parametrize(("integer", "point", "kept"), [(True, 1, True), (True, 0, False), (False, 1, False)])
def test_of_a_linear_program_cut_short_only_an_incumbent_is_kept(integer, point, kept):
    class Late(Engine):
        def run(self, form):
            self.deadline = -np.inf
            return np.array([float(point)])

    at_least_one = LinearProgram(np.ones(1), -np.eye(1), -np.ones(1), np.zeros(1), np.full(1, 5.0), integer)
    if kept:
        assert Late()(at_least_one) == [1]
    else:
        with pytest.raises(OutOfTime):
            Late()(at_least_one)
