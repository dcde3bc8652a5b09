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
