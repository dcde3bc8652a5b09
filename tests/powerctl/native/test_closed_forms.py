"""Native answers against closed forms, brute force and a general-purpose optimizer."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import lambertw

import powerctl as pc
from tests.networks import network_a, ordinary_problem, seeds

BITS, BANDWIDTH, POWER = 3e6, 1e6, 0.2
snrs = st.floats(-30, 70).map(lambda decibels: 10 ** (decibels / 10))


def alone(snr):
    """One user, with this SNR at full power."""
    return pc.Uplink.from_gains([[snr * 1e-13 / POWER]], noise=1e-13, bandwidth=BANDWIDTH, max_power=POWER)


def upload_time(snr, power):
    return BITS / (BANDWIDTH * math.log2(1 + snr * power / POWER))


def best_ratio_power(snr, overhead):
    """The power that minimizes (power + overhead) / log(1 + gain * power), by Lambert's W."""
    gain = snr / POWER
    return min((math.exp(1 + lambertw((gain * overhead - 1) / math.e).real) - 1) / gain, POWER)


@given(snrs)
def test_one_user_sends_at_full_power_to_finish_first(snr):
    result = pc.solve(pc.MinMaxLatency(alone(snr), BITS, compute_time=0.5))
    assert result.objective == pytest.approx(0.5 + upload_time(snr, POWER), rel=1e-9)


@given(snrs, st.floats(1e-4, 10))
def test_one_user_draws_the_budgets_mean_power(snr, mean_power):
    result = pc.solve(pc.MaxRounds(alone(snr), BITS, 25 * mean_power, 25))
    assert result.objective == pytest.approx(25 / upload_time(snr, min(mean_power, POWER)), rel=1e-8)


@pytest.mark.parametrize("kind", [pc.WeightedEnergyLatency, pc.WeightedEnergyStraggler])
@given(snrs, st.floats(1e-3, 10))
def test_one_users_weighted_cost_follows_lamberts_w(kind, snr, weight):
    power = best_ratio_power(snr, weight)
    result = pc.solve(kind(alone(snr), BITS, 1, weight))
    assert result.objective == pytest.approx((power + weight) * upload_time(snr, power), rel=1e-8)
    assert result.solution.powers[0] == pytest.approx(power, rel=1e-4)


@given(snrs, st.floats(1e-3, 10))
def test_one_users_efficiency_follows_lamberts_w(snr, circuit_power):
    power = best_ratio_power(snr, circuit_power)
    expected = BITS / upload_time(snr, power) / (power + circuit_power)
    assert pc.solve(pc.MaxMinEfficiency(alone(snr), circuit_power)).objective == pytest.approx(
        expected, rel=1e-8
    )


def brute_force(problem):
    """The best objective on a grid of two users' powers, from the statements and none of our formulas."""
    uplink, steps = problem.uplink, np.geomspace(1e-4, 1, 700)
    powers = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) * uplink.max_power
    powers = powers * (getattr(problem, "bits", getattr(problem, "weights", np.ones(2))) > 0)
    rates = uplink.bandwidth * np.log2(
        1 + uplink.signal * powers / (powers @ uplink.interference.T + uplink.noise)
    )
    match problem:
        case pc.MaxMinRate():
            return rates.min(axis=1).max()
        case pc.MaxMinEfficiency():
            return (rates / (powers + problem.circuit_power)).min(axis=1).max()
    latency = problem.bits / np.where(rates > 0, rates, 1)
    energy, end = (powers * latency).sum(axis=1), (latency + getattr(problem, "compute_time", 0)).max(axis=1)
    match problem:
        case pc.MinMaxLatency():
            return end.min()
        case pc.WeightedEnergyStraggler():
            return (problem.energy_weight * energy + problem.latency_weight * end).min()
        case pc.WeightedEnergyLatency():
            return (problem.energy_weight * energy + problem.latency_weight * latency.sum(axis=1)).min()
    spent = energy + problem.compute_energy.sum()
    return np.minimum(problem.energy_budget / spent, problem.latency_budget / end).max()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "kind",
    [
        pc.MaxRounds,
        pc.MinMaxLatency,
        pc.WeightedEnergyStraggler,
        pc.WeightedEnergyLatency,
        pc.MaxMinRate,
        pc.MaxMinEfficiency,
    ],
)
def test_two_users_match_brute_force(kind, seed):
    problem = ordinary_problem(kind, seed, users=2)
    ratio = pc.solve(problem).objective / brute_force(problem)
    assert 1 - 1e-9 <= (ratio if kind.maximize else 1 / ratio) <= 1.01


def test_max_min_sinr_is_one_over_a_spectral_radius():
    uplink = pc.CellFree().drop(seed=3)
    coupling = uplink.interference / uplink.signal[:, None]
    noise = uplink.noise / uplink.signal / 0.1
    radius = max(np.abs(np.linalg.eigvals(coupling + np.outer(noise, pin))).max() for pin in np.eye(20))
    assert pc.solve(pc.MaxMinRate(uplink)).solution.sinr == pytest.approx(np.full(20, 1 / radius), rel=1e-8)


@given(seeds)
def test_without_computation_the_total_power_is_the_ratio_of_the_budgets(seed):
    solution = pc.solve(pc.MaxRounds(pc.CellFree().drop(8, seed=seed), 1e7, 0.1, 25)).solution
    assert solution.powers.sum() == pytest.approx(0.1 / 25, rel=1e-8)


def test_an_idle_users_computation_sets_the_pace_and_the_others_slow_down():
    result = pc.solve(
        pc.MaxRounds(network_a(), [0, 2e6], 100, 20, compute_time=[4, 0], compute_energy=[0.5, 0])
    )
    assert result.objective == pytest.approx(5)
    # Two megabits in four seconds over one megahertz need an SINR of sqrt(2) - 1.
    assert result.solution.powers == pytest.approx([0, (math.sqrt(2) - 1) * 1e-14 / 2e-13])


def test_with_ample_energy_the_round_gap_is_the_one_at_the_earliest_deadline():
    fastest = pc.solve(pc.MinMaxLatency(network_a(), [1e6, 2e6]))
    result = pc.solve(pc.RoundGap(network_a(), [1e6, 2e6], 100, 25))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(100 / fastest.solution.energy.sum() - 25 / fastest.objective)


def test_the_balanced_weight_reproduces_its_powers():
    uplink = pc.CellFree().drop(seed=1)
    solution = pc.solve(pc.BalancedWeight(uplink, 1e7, 1, 25)).solution
    weighted = pc.solve(pc.WeightedEnergyLatency(uplink, 1e7, 1, solution.theta)).solution
    assert weighted.powers == pytest.approx(solution.powers, rel=1e-6)
    assert 1 / weighted.energy.sum() == pytest.approx(25 / weighted.latency.max(), rel=1e-6)


def test_without_a_balancing_weight_the_answer_is_only_feasible_and_no_weight_does_better():
    problem = pc.BalancedWeight(network_a(), [1e6, 2e6], 100, 25)
    result = pc.solve(problem)
    assert (result.status, result.bound) == ("feasible", 0)
    for theta in [*np.geomspace(1e-4, 1e4, 40), math.inf]:
        powers = pc.solve(problem.weighted(theta)).solution.powers
        assert result.objective <= problem.objective(problem.evaluate((powers, theta))) * (1 + 1e-6)


def test_max_rounds_beats_the_balanced_weight_at_the_thesis_setting():
    uplinks = [pc.CellFree().drop(seed=seed) for seed in range(200)]
    best, balanced, closed = (
        np.array(
            [
                one.solution.exact_rounds
                for one in pc.solve_many(kind(up, 32 * 307_498, 1, 25) for up in uplinks)
            ]
        )
        for kind in (pc.MaxRounds, pc.BalancedWeight, pc.RoundGap)
    )
    assert (best >= balanced).all()
    assert np.median(best / balanced) >= 1.1
    assert closed == pytest.approx(best, rel=1e-9)


def test_the_frontier_holds_every_weighted_optimum():
    uplink = pc.CellFree().drop(6, seed=2)
    curve = pc.frontier(uplink, 1e7, points=2000)
    assert (np.diff(curve.latency) > 0).all() and (np.diff(curve.energy) < 0).all()
    assert curve.latency[0] == pytest.approx(pc.solve(pc.MinMaxLatency(uplink, 1e7)).objective)
    along = minimize_scalar(
        lambda time: np.interp(time, curve.latency, curve.energy) + 0.01 * time, bounds=curve.latency[[0, -1]]
    )
    assert pc.solve(pc.WeightedEnergyStraggler(uplink, 1e7, 1, 0.01)).objective == pytest.approx(
        along.fun, rel=1e-5
    )
