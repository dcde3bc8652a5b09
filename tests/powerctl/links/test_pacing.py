"""How the default power policy spends an energy budget alone, and batteries."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import fl_core as fl
import powerctl as pc
from powerctl.links import CellFreeLink

README = pc.CellFree().drop(users=20, seed=0)
QUICK = {"optimizer": fl.SGD(steps=1), "evaluate_every": 1000}


def least(uplink, bits):
    return bits * np.log(2) * uplink.noise / (uplink.signal * uplink.bandwidth)


def together(uplink, bits, seconds):
    """The joules of users who all finish after so many seconds, by one linear solve."""
    targets = np.expm1(np.log(2) * bits / seconds / uplink.bandwidth)
    return seconds * np.linalg.solve(np.diag(uplink.signal / targets) - uplink.interference, uplink.noise)


def test_an_energy_budget_alone_buys_about_140_rounds_of_emq(digits):
    run = fl.train(
        digits, codec=fl.EMQ(), link=CellFreeLink(README), budget=fl.Budget(energy=4e-4), evaluate_every=1000
    )
    assert 125 < run.rounds < 155
    assert run.energy <= 4e-4


@given(st.integers(0, 1000), st.integers(2, 12), st.sampled_from([64, 1e4, 1e8]))
def test_a_thrifty_round_is_the_shortest_within_a_tenth_of_the_least_energy(seed, users, size):
    uplink = pc.CellFree().drop(users=users, seed=seed)
    bits = (size * np.random.default_rng(seed).uniform(1, 2, users)).astype(int)
    delivery = CellFreeLink(uplink).send(replace(fl.Uploads.of(bits), energy_left=1e3))
    allowed = 1.1 * least(uplink, bits).sum()
    fastest = pc.solve(pc.MinMaxLatency(uplink, bits)).objective
    shortest = brentq(
        lambda seconds: together(uplink, bits, seconds).sum() / allowed - 1,
        fastest,
        1e4 * fastest,
        xtol=1e-20,
    )
    assert delivery.energy.sum() <= allowed
    assert delivery.latency == pytest.approx(shortest, rel=1e-3)


def test_with_a_round_limit_the_energy_is_spread_evenly_and_lasts(digits):
    run = fl.train(digits, link=CellFreeLink(README), budget=fl.Budget(energy=1e-3, rounds=20), **QUICK)
    assert run.stopped_by == "rounds"
    assert [past.energy for past in run.history] == pytest.approx([5e-5] * 20, rel=1e-4)


def rounds_taken(run):
    return sum(past.delivered.astype(int) for past in run.history)


def test_planning_for_the_batteries_keeps_everyone_in_for_44_rounds_and_not_27(digits):
    def pooled(network, uploads):
        return pc.MaxRounds(network, uploads.bits, uploads.batteries.sum(), uploads.latency_left)

    budget = fl.Budget(latency=0.2, batteries=4e-4)
    planned, blind = (
        fl.train(digits, link=CellFreeLink(README, policy), budget=budget, **QUICK)
        for policy in ("max-rounds", pooled)
    )
    for run in (planned, blind):
        assert sum(past.user_energy for past in run.history).max() <= 4e-4
        assert run.latency <= 0.2
    assert rounds_taken(planned).min() >= 44
    assert rounds_taken(blind).min() == 27 < blind.rounds


def test_one_weak_battery_does_not_use_up_the_others_time(digits):
    batteries = np.r_[3.5 * least(README, 20_800)[0], [1.0] * 19]
    run = fl.train(
        digits, link=CellFreeLink(README), budget=fl.Budget(latency=0.05, batteries=batteries), **QUICK
    )
    fastest = pc.solve(pc.MinMaxLatency(README, 20_800)).objective
    assert rounds_taken(run)[0] <= 3
    assert rounds_taken(run)[1:].min() >= 0.05 // fastest


@pytest.mark.parametrize("energy", [None, 1.0])
def test_batteries_without_a_latency_budget_each_last_within_a_tenth_of_their_longest_life(digits, energy):
    uplink, lives = pc.CellFree().drop(users=5, seed=1), np.array([3.5, 7, 12, 12, 20])
    budget = fl.Budget(energy, batteries=lives * least(uplink, 20_800))
    run = fl.train(digits, link=CellFreeLink(uplink), budget=budget, **QUICK)
    assert run.stopped_by == "batteries"
    assert (lives // 1.1 <= rounds_taken(run)).all()
    assert (rounds_taken(run) < lives).all()


NETWORKS = {
    "charged pilots": lambda: pc.CellFree(charge_pilots=True).drop(users=5, seed=0),
    "adaptive": lambda: pc.CellFree(receiver="lsfd").drop(users=5, seed=0),
    "both": lambda: pc.CellFree(receiver="lsfd", charge_pilots=True).drop(users=5, seed=0),
    "sparse": lambda: pc.CellFree().drop(users=5, aps=16, side=2000, reach=800, seed=0),
}


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize(
    "limits",
    [{}, {"energy": 1}, {"energy": 1e-3, "latency": 1}, {"batteries": 1}, {"latency": 1, "batteries": 3e-4}],
    ids=str,
)
def test_on_any_network_a_round_costs_what_its_problems_solution_says(digits, kind, limits):
    link, computation = CellFreeLink(NETWORKS[kind]()), fl.Computation(cycles=[10, 20, 30, 40, 50])
    settings = {"selection": fl.Sample(0.8), "computation": computation, "budget": fl.Budget(**limits)}

    class AfterTwo:
        def watch(self):
            return lambda latest: latest.number == 2

    run = fl.train(digits, link=link, stop=AfterTwo(), **settings)
    assert run.rounds == 2
    for past, problem in zip(run.history, link.problems(run.history), strict=True):
        solution = pc.solve(problem).solution
        assert past.delivery.energy == pytest.approx(solution.energy, rel=1e-6, abs=0)
        assert past.latency == pytest.approx((past.uploads.compute_time + solution.latency).max(), rel=1e-6)


def test_a_policy_may_return_a_program(digits):
    def fastest(network, uploads):
        sending = uploads.bits > 0
        return pc.minimize((uploads.bits[sending] / pc.Powers(network.among(sending)).rates).max())

    settings = {"budget": fl.Budget(rounds=2), "selection": fl.Sample(0.5)}
    ours, named = (
        fl.train(digits, link=CellFreeLink(README, policy), **settings)
        for policy in (fastest, "min-max-latency")
    )
    assert ours.latency == pytest.approx(named.latency, rel=1e-5)
