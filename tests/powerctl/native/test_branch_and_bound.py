"""The global backend, against grids, samples and closed forms."""

import _thread
import json
import math
import threading
import time

import numpy as np
import pytest
from scipy import sparse

import powerctl as pc
from powerctl.native.branch_and_bound import curve, search
from powerctl.native.branch_and_bound.branching import expand
from powerctl.native.branch_and_bound.task import task_of
from powerctl.studies import sum_rate
from tests.networks import harsh_uplink, network_a, state
from tests.study_files import column, tables


def harsh_program(seed, users):
    """A weighted sum with one of six kinds of constraint, which a random point meets."""
    rng = np.random.default_rng(seed)
    network = harsh_uplink(rng, users)
    if seed % 6 == 1:
        shares = rng.dirichlet(np.ones(3), users).T
        network = pc.Downlink(network.signal, network.interference, network.noise, 1e6, shares, 0.2)
    program = state(pc.MaxSumRate, network, rng, decades=rng.choice([0, 1, 3])).program()
    powers, given = program.powers, network.full_power * rng.uniform(0.05, 1, users)
    rates, floors = network.rates(given), rng.uniform(0.2, 0.6, users) * (rng.random(users) < 0.6)
    constraints = {
        2: [powers.rates >= rates * floors],
        3: [powers.sum() <= given.sum(), powers.rates.geomean() >= np.exp(np.log(rates).mean()) / 2],
        4: [
            (powers * rates / powers.rates).max() <= 1.5 * given.max(),
            powers.sinr[0] >= network.sinr(given)[0] / 4,
        ],
        5: [powers <= 1.5 * given, powers[0] >= given[0] / 10],
    }
    return program.subject_to(constraints.get(seed % 6, []))


def cold_search(program, tolerance=1e-7):
    """The best sum and the bound, with no local optimum to start from, which could hide a wrong cut."""
    task, unit = task_of(program.form)
    best = np.append(program.form.start(), 0.0)
    bound = search.search(task, best, tolerance, math.inf)
    return best[-1] * unit, bound * unit


@pytest.mark.parametrize("seed", range(36))
def test_no_point_of_a_grid_beats_the_bound(seed):
    program = harsh_program(seed, 2 + seed // 18)
    result, (found, bound) = pc.solve(program, "global"), cold_search(program)
    assert result.status == "optimal"
    assert 0 < sum_rate.grid_optimum(program, 31) <= min(result.bound, bound)
    assert found == pytest.approx(result.objective, rel=1e-6)


@pytest.mark.parametrize("make", [sum_rate.default_drop, sum_rate.rayleigh, sum_rate.downlink])
def test_it_matches_a_fine_grid_on_three_users(make):
    problem = make(3, 1)
    assert pc.solve(problem, "global").objective == pytest.approx(sum_rate.grid_optimum(problem), rel=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_a_step_of_the_search_loses_no_better_point(seed):
    """Any valid point of a node that beats the best so far must lie in a child, under that child's bound."""
    rng, program = np.random.default_rng(seed), harsh_program(seed, 4)
    (task, _), form = task_of(program.form), program.form
    users, checked = form.users, 0
    for _ in range(200):
        point = form.start()
        point[:users] = task.upper[:users] - rng.exponential(rng.choice([0.3, 1, 5]), users)
        point = form.tightened(point)
        if form.at(point).rows[1:].max() > 1e-12:
            continue
        fractions = np.exp(point[:users])
        levels = np.log(fractions / (task.cross @ fractions + task.noise))
        value = task.weights @ np.log1p(form.network.sinr(fractions))
        below, above = rng.exponential(rng.choice([0.01, 1, 4]), (2, users))
        low = np.maximum(np.where(rng.random(users) < 0.2, -np.inf, levels - below), task.least_levels)
        node, children = (
            np.r_[low, levels + above, form.start(), 1.0],
            np.empty((2, 2 * users + form.columns + 1)),
        )
        best = np.append(point, value * rng.choice([0.5, 0.99, 1 - 1e-6]))
        count, settled = expand(task, node[None], best, 1e-7, children)
        holding = [
            one[-1]
            for one in children[:count]
            if (one[:users] <= levels).all() and (levels <= one[users : 2 * users]).all()
        ]
        assert max(best[-1], settled, *holding) >= value * (1 - 1e-13)
        checked += 1
    assert checked


@np.errstate(divide="ignore")
def test_the_best_profit_is_the_greatest_on_a_fine_grid():
    rng = np.random.default_rng(0)
    for _ in range(300):
        own, price = rng.choice([0, 10 ** rng.uniform(-4, 2)]), 10 ** rng.uniform(-4, 0.2)
        levels = np.linspace(*np.sort(rng.uniform(-10, 12, 2)), 20_001)
        ratio = np.exp(levels)
        most = (np.log1p(ratio / (1 + own * ratio)) - price * levels).max()
        assert most - 1e-12 <= curve.best_profit(own, 1.0, price, levels[0], levels[-1]) <= most + 1e-7


def test_twenty_default_drops_of_eight_users_are_proven():
    results = pc.solve_many(pc.MaxSumRate(pc.CellFree().drop(8, seed=0, count=20)), "global")
    assert set(results.statuses) == {"optimal"} and results.gaps.max() <= 1e-6
    assert results[0].certificate is None


def test_it_finds_optima_that_wmmse_and_the_native_climbs_miss():
    problems = [sum_rate.rayleigh(6, seed) for seed in range(20)]
    best, wmmse, native = (pc.solve_many(problems, name) for name in ("global", "reference", "native"))
    assert set(best.statuses) == {"optimal"}
    for local in wmmse, native:
        assert (local.objectives <= best.bounds).all() and (local.objectives < 0.99 * best.objectives).any()


def test_separate_channels_under_a_total_power_are_water_filled():
    noise = np.array([0.1, 0.3, 2.0])
    powers = pc.Powers(pc.Uplink.from_gains(sparse.eye_array(3), noise=noise, bandwidth=1, max_power=5))
    spent = pc.Variable("spent", size=3)
    for program, optimum in [
        (pc.maximize(powers.rates.sum(), [powers.sum() <= 1]), math.log2(7 * 7 / 3)),
        (
            pc.maximize(np.full(3, 2) @ powers.rates, [powers == 2 * spent, spent.sum() <= 0.5]),
            2 * math.log2(49 / 3),
        ),
        (pc.minimize(1 / powers.rates.mean(), [powers.sum() <= 1]), 3 / math.log2(49 / 3)),
    ]:
        result = pc.solve(program, "global")
        assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=1e-6))
        assert (result.bound - optimum) * (1 if program.maximize else -1) >= 0
        assert result.solution.powers == pytest.approx([0.6, 0.4, 0], abs=2e-3)


def test_constraints_that_conflict_are_proven_to():
    program = pc.MaxSumRate(network_a()).program()
    with pytest.raises(pc.SolveError, match=r"infeasible.*'floor'") as caught:
        pc.solve(program.subject_to({"floor": program.powers.rates >= 3e6}), "global")
    assert pc.judge(caught.value.result.problem, None, caught.value.result.certificate).status == "infeasible"


def test_anything_else_is_refused_with_the_reason():
    powers = pc.Powers(network_a())
    for problem, reason in [
        (pc.MaxMinRate(network_a()), "does not support MaxMinRate"),
        (pc.minimize(powers.rates.sum()), "only a weighted sum of rates"),
        (pc.maximize(powers.sinr.sum()), "only a weighted sum of rates"),
        (pc.maximize(powers.rates.min()), "only a weighted sum of rates"),
        (pc.maximize((powers.rates**2).sum()), "only a weighted sum of rates"),
        (pc.maximize(powers.rates.sum() / (1 + powers.sum())), "only a weighted sum of rates"),
        (pc.maximize(powers.rates.sum(), {"cap": powers.rates <= 1e6}), "convex constraints.*'cap'"),
        (pc.MaxSumRate(pc.CellFree(receiver="lsfd").drop(3, seed=0)), "frozen"),
        (sum_rate.rayleigh(301, 0), "up to 300"),
    ]:
        with pytest.raises(pc.UnsupportedProblem, match=reason):
            pc.solve(problem, "global")


def test_a_search_that_is_cut_short_keeps_a_true_bound(monkeypatch):
    hard = sum_rate.rayleigh(40, 0)
    monkeypatch.setattr(search, "DEFAULT_SECONDS", 0.2)
    for limits in {}, {"time_limit": 1e-9}:
        result = pc.solve(hard, "global", **limits)
        assert result.status == "feasible" and result.gap > 1e-3
        assert pc.solve(hard).objective <= result.bound <= pc.solve(hard).bound * (1 + 1e-9)
    small = sum_rate.default_drop(12, 2).program()
    optimum = cold_search(small)[0]
    monkeypatch.setattr(search, "_MOST_BYTES", 5000)
    found, bound = cold_search(small)
    assert found <= optimum * (1 + 1e-7) < bound / (1 + 1e-4)


def test_ctrl_c_stops_it():
    pc.solve(sum_rate.rayleigh(3, 0), "global")
    threading.Timer(0.5, _thread.interrupt_main).start()
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        pc.solve(sum_rate.rayleigh(40, 0), "global")
    assert time.perf_counter() - start < search.DEFAULT_SECONDS / 2


@pytest.mark.parametrize("tolerance", [1e-6, 0.05])
def test_a_saved_bound_is_checked_by_searching_again(tolerance, tmp_path):
    path, problem = tmp_path / "result.json", sum_rate.rayleigh(6, 0)
    pc.save(pc.solve(problem, "global", tolerance=tolerance), path)
    assert "Solving again" in pc.verify(path).message and pc.load(path).status == "optimal"
    poor = pc.judge(problem, np.ones(6)).objective
    lie = {"point": [1] * 6, "objective": poor, "bound": poor}
    path.write_text(json.dumps(json.loads(path.read_text()) | lie))
    assert not pc.verify(path)


def test_the_study_counts_proofs_and_misses(tmp_path):
    rows = tables(sum_rate, tmp_path, drops=2, sizes=(2, 5, 6))["sum_rate"]
    assert (column(rows, "proven") == 2).all() and not column(rows, "grid_misses", users="2").any()
    assert column(rows, "wmmse_misses", network="Rayleigh", users="5") >= 1
