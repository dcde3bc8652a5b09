"""Small inputs that break other tools, on every backend that supports them."""

import numpy as np
import pytest

import powerctl as pc
from powerctl.engines.forms import Engine, EngineFailure
from tests.backends import every_backend
from tests.networks import network_a


@every_backend(pc.MinPower)
@pytest.mark.parametrize("scale", [1, 1e13, 1e-3])
def test_tiny_gains_do_not_give_zero_power(backend, scale):
    result = pc.solve(pc.MinPower(network_a(scale), 2), backend)
    assert result.status == "optimal"
    assert result.solution.powers == pytest.approx([2 / 15, 1 / 6], rel=1e-6)
    assert result.objective == pytest.approx(0.3, rel=1e-6)


@every_backend(pc.MinPower)
@pytest.mark.parametrize(("target", "reason"), [(3, "power limit"), (5, "interference")])
def test_an_infeasible_problem_says_why(backend, target, reason):
    with pytest.raises(pc.SolveError, match=reason) as raised:
        pc.solve(pc.MinPower(network_a(), target), backend)
    assert raised.value.result.status == "infeasible"


@every_backend(pc.MaxMinRate)
def test_bisection_does_not_return_its_brackets_end(backend):
    result = pc.solve(pc.MaxMinRate(network_a()), backend)
    assert result.status == "optimal"
    assert result.solution.sinr.min() == pytest.approx(2.194335, rel=1e-6)
    assert result.solution.powers == pytest.approx([0.164575, 0.2], rel=1e-5)


@every_backend(pc.MaxMinRate)
@pytest.mark.parametrize("failing_call", [1, 2, 9])
def test_an_engine_that_fails_once_never_gives_a_wrong_value(backend, failing_call, monkeypatch):
    calls, solve_form = [], Engine.__call__

    def flaky(engine, form):
        calls.append(form)
        if len(calls) == failing_call:
            raise EngineFailure("out of luck")
        return solve_form(engine, form)

    monkeypatch.setattr(Engine, "__call__", flaky)
    (result,) = pc.solve_many([pc.MaxMinRate(network_a())], backend)
    if len(calls) >= failing_call:
        assert (result.status, result.message) == ("failed", "out of luck")
    else:
        assert result.solution.sinr.min() == pytest.approx(2.194335, rel=1e-6)


@every_backend(pc.MinMaxLatency)
@pytest.mark.parametrize("scale", [1, 1e-6, 1e6])
def test_no_bracket_is_fixed(backend, scale):
    result = pc.solve(pc.MinMaxLatency(network_a(), [1e6 * scale, 2e6 * scale]), backend)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(1.013982 * scale, rel=1e-6)
    assert result.solution.powers == pytest.approx([0.073573, 0.2], rel=2e-5)


@every_backend(pc.MinMaxLatency)
def test_an_idle_user_gets_exactly_zero(backend):
    result = pc.solve(pc.MinMaxLatency(network_a(), [0, 2e6]), backend)
    solution = result.solution
    assert result.objective == pytest.approx(0.861353, rel=1e-6)
    assert solution.powers[1] == pytest.approx(0.2, rel=1e-5)
    assert [solution.powers[0], solution.rates[0], solution.latency[0], solution.energy[0]] == [0, 0, 0, 0]


@every_backend(pc.MaxSumRate)
def test_a_local_optimum_is_not_called_optimal(backend):
    uplink = pc.Uplink.from_gains(
        np.array([[10, 8], [8, 9]]) * 1e-13, noise=1e-14, bandwidth=1e6, max_power=0.2
    )
    result = pc.solve(pc.MaxSumRate(uplink), backend)
    assert result.objective <= 4.392318e6 <= result.bound * (1 + 1e-6)
    assert result.status == "feasible" or result.objective == pytest.approx(4.392317e6, rel=1e-6)
    if backend == "native":
        assert result.objective == pytest.approx(4.392317e6, rel=1e-6)
        assert result.solution.powers == pytest.approx([0.2, 0])


def test_the_row_is_the_receiver():
    assert network_a().sinr(0.2) == pytest.approx([8 / 3, 2])


def test_a_transposed_table_is_refused_with_both_shapes():
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\).*transpose"):
        pc.MinMaxLatency(pc.CellFree().uplink(np.full((3, 2), -110.0)), [1e6] * 3)


def test_decibels_as_linear_gains_are_refused_with_the_cure():
    with pytest.raises(ValueError, match=r"-124.*decibels.*10 \*\*"):
        pc.Uplink.from_gains([[-124, -130], [-131, -120]], noise=1e-14, bandwidth=1e6, max_power=0.2)


@every_backend(pc.MinMaxLatency)
def test_a_user_with_no_path_is_refused_unless_idle(backend):
    uplink = pc.Uplink.from_gains([[4e-13, 0], [0.5e-13, 0]], noise=1e-14, bandwidth=1e6, max_power=0.2)
    with pytest.raises(ValueError, match="user 1 has no signal"):
        pc.MinMaxLatency(uplink, 1e6)
    assert pc.solve(pc.MinMaxLatency(uplink, [1e6, 0]), backend).objective == pytest.approx(
        1 / np.log2(9), rel=1e-6
    )


@every_backend(pc.MinMaxLatency)
def test_some_links_may_have_no_path(backend):
    uplink = pc.CellFree().uplink([[-100, -np.inf, -115], [-np.inf, -105, -110]])
    assert pc.solve(pc.MinMaxLatency(uplink, 1e6), backend).status == "optimal"
