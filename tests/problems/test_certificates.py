"""No data gives a bound past the true optimum, and no verdict is wrong where doubles run out."""

import os
from collections import Counter
from dataclasses import fields, replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings

import powerctl as pc
from problems import certificates
from problems.certificates import Balance, BlockPrices, Bracket, Ceiling, Isolation, LowerPowers, Tangent
from tests.exact import Exact, extreme_problem
from tests.networks import PROVEN, harsh_uplink, network_a, seeds

EXTREME = int(os.environ.get("POWERCTL_TEST_EXTREME", 40))
OFF_THE_FRONTIER = (pc.WeightedEnergyLatency, pc.MaxMinEfficiency)


def spoiled(certificate, rng):
    """The certificate with each array a little off, far off, or replaced by nonsense."""
    size = rng.choice([0, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3, 1, 30])

    def spoil(values):
        noise = size * (rng.normal() + rng.choice([0, 1]) * rng.normal(size=values.shape))
        if rng.random() < 0.9:
            return values * np.exp(noise) if rng.random() < 0.7 else values + noise
        return np.where(
            rng.random(values.shape) < 0.5, rng.choice([0, -1, np.nan, np.inf, 1e308, 1e-320]), values
        )

    return replace(
        certificate, **{one.name: spoil(getattr(certificate, one.name)) for one in fields(certificate)}
    )


def bound_of(certificate, problem):
    try:
        return float(certificate.bound(problem))
    except certificates.Unfit:
        return np.nan


def beaten(problem, bound, rivals=()):
    """Whether an exactly valid point is strictly better than the bound."""
    if np.isnan(bound) or bound == (np.inf if problem.maximize else 0):
        return False
    exact = Exact(problem)
    if isinstance(problem, OFF_THE_FRONTIER):
        values = [exact.objective(powers) for powers in rivals]
        return max(values) > bound if problem.maximize else min(values) < bound
    return exact.reaches(np.nextafter(bound, np.inf if problem.maximize else 0))


@pytest.mark.parametrize("kind", [*PROVEN, pc.RoundGap])
@settings(max_examples=15)
@given(seeds)
def test_no_data_gives_a_bound_past_the_true_optimum(kind, seed):
    problem, rng = extreme_problem(kind, seed), np.random.default_rng(seed)
    (result,) = pc.solve_many([problem])
    powers = problem.uplink.max_power if result.solution is None else result.solution.powers
    starts = [
        result.certificate,
        Bracket(powers),
        LowerPowers(powers),
        Ceiling(powers, powers),
        Isolation(),
        Balance(),
    ]
    if kind is not pc.RoundGap:
        form = problem.program().form
        starts.append(pc.solve_many([problem.program()])[0].certificate)
        starts.append(Tangent(form.start(), rng.random(form.rows - 1)))
    tried = [one for start in starts if start for one in (start, *(spoiled(start, rng) for _ in range(12)))]
    bounds = [bound for one in tried if not np.isnan(bound := bound_of(one, problem))]
    assert not beaten(problem, (min if problem.maximize else max)(bounds), [powers])
    if kind is pc.MinPower and Exact(problem).has_valid_point():
        assert [one for one in tried if pc.judge(problem, None, one).status == "infeasible"] == []


@given(seeds)
def test_a_tangent_never_passes_a_closed_form_or_refutes_a_feasible_program(seed):
    """One user needs (2 ** (1 / deadline) - 1) W to send a bit, and a box of area 4 has a perimeter of 8."""
    rng = np.random.default_rng(seed)
    deadline, powers, sides = (
        rng.uniform(1, 100),
        pc.Powers(pc.Uplink(1, [[0]], 1, 1, 1)),
        pc.Variable("sides", 2),
    )
    optima = {
        pc.minimize(powers.sum(), [1 / powers.rates <= deadline]): np.expm1(np.log(2) / deadline),
        pc.minimize(2 * sides.sum(), [sides[0] * sides[1] == 4]): 8,
    }
    for program, optimum in optima.items():
        good = pc.solve(program).certificate
        assert good.bound(program) == pytest.approx(optimum, rel=1e-8)
        for _ in range(20):
            certificate = spoiled(good, rng)
            assert not certificate.bound(program) > optimum
            assert certificate.refutation(program) is None


@given(seeds)
def test_no_prices_undervalue_the_best_assignment(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((3, 4)) < 0.2, -np.inf, rng.normal(1, 1, (3, 4)))
    best = max(np.maximum(values[range(3), blocks], 0).sum() for blocks in permutations(range(4), 3))
    problem = pc.BlockAssignment(values)
    for start in (pc.solve(problem).certificate, BlockPrices(rng.normal(size=4))):
        with np.errstate(all="ignore"):
            assert not any(spoiled(start, rng).bound(problem) < best for _ in range(10))


@given(seeds)
def test_isolation_bounds_every_sum_rate(seed):
    rng = np.random.default_rng(seed)
    problem = pc.MaxSumRate(harsh_uplink(rng, 3), rng.random(3))
    tried = problem.uplink.max_power * rng.choice([0, 1, *rng.random(3)], (200, 3))
    assert problem.objective(problem.evaluate(tried)).max() <= Isolation().bound(problem)


@pytest.mark.parametrize("kind", [*PROVEN, pc.RoundGap])
def test_no_verdict_on_an_extreme_network_is_wrong(kind):
    verdicts, wrong = Counter(), []
    for seed in range(EXTREME):
        problem = extreme_problem(kind, seed)
        (result,) = pc.solve_many([problem])
        verdicts[result.status.value] += 1
        if result.status == "infeasible":
            wrong += [seed] * bool(Exact(problem).has_valid_point())
        elif result.bound is not None:
            rivals = [result.solution.powers]
            if kind in OFF_THE_FRONTIER:
                other = pc.solve_many([problem.program()])[0].solution
                rivals += [other.powers] if other else []
            wrong += [seed] * bool(beaten(problem, result.bound, rivals))
    print(kind.__name__, dict(verdicts))
    assert wrong == []
    assert verdicts["optimal"] + verdicts["infeasible"] >= 0.9 * EXTREME


def test_the_exact_arithmetic_itself_finds_a_false_bound():
    problem = pc.MinMaxLatency(network_a(), [1e6, 2e6])
    assert beaten(problem, 1.013983) and not beaten(problem, 1.013981)
    for kind in (pc.MaxRounds, pc.MaxMinRate, pc.MinPower, pc.WeightedEnergyStraggler, *OFF_THE_FRONTIER):
        data = {pc.MaxRounds: (1e6, 1, 25), pc.MaxMinRate: (), pc.MinPower: (2,), pc.MaxMinEfficiency: (1,)}
        result = pc.solve(kind(network_a(), *data.get(kind, (1e6, 10, 1))))
        false = result.objective * (1 - 1e-8 if kind.maximize else 1 + 1e-8)
        assert beaten(result.problem, false, [result.solution.powers])
    result = pc.solve(pc.RoundGap(network_a(), 1e6, 100, 25))
    assert result.bound > 0 and beaten(result.problem, result.objective * (1 + 1e-8))
