import numpy as np
import pytest

import fl_core as fl
import powerctl as pc
from powerctl.links import Broadcast, CellFreeLink

# Two users who don't interfere, and share one AP's 3 W.
SHARED = pc.Downlink([1, 0.5], np.zeros((2, 2)), noise=1, bandwidth=1e3, ap_share=[[1, 1]], ap_power=3)


def test_the_cost_is_that_of_the_closed_form():
    # 1 W and 2 W give both an SINR of 1. Alone, the first gets an SINR of 3.
    for bits, seconds in (([500, 500], 0.5), ([500, 0], 0.25)):
        cost = Broadcast(SHARED)(np.array(bits))
        assert (cost.seconds, cost.energy) == pytest.approx((seconds, 3 * seconds), rel=1e-5)


def test_training_waits_for_the_model_and_pays_no_energy_for_it():
    radio, drop = pc.CellFree(), pc.deploy(4, 4, 500, seed=0)
    downlink, link = radio.downlink(drop), CellFreeLink(radio.uplink(drop), "min-max-latency")
    free, paid = (
        fl.train(fl.load_data("digits"), link=link, downlink=way, budget=fl.Budget(rounds=2))
        for way in (None, Broadcast(downlink))
    )
    seconds = 32 * paid.weights.size / pc.solve(pc.MaxMinRate(downlink)).objective
    assert paid.history[-1].downlink.seconds == pytest.approx(seconds, rel=1e-5)
    assert paid.latency == pytest.approx(free.latency + 2 * seconds, rel=1e-4)
    assert paid.energy == pytest.approx(free.energy, rel=1e-4)


def test_what_cannot_be_broadcast_is_refused_with_the_cause():
    with pytest.raises(ValueError, match="not a Downlink"):
        Broadcast(pc.CellFree().drop(seed=0))
    with pytest.raises(fl.LinkError, match="no AP reaches user 1"):
        Broadcast(pc.CellFree().downlink([[-100, -np.inf]]))(np.array([8, 8]))
