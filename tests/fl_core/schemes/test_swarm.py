import numpy as np
import pytest
from scipy.spatial.distance import pdist

import fl_core as fl
from tests.fl_core.schemes.runs import SEEDS, Losing


def test_sharing_both_models_keeps_the_swarm_together_on_fewer_bits():
    both, raw = ([fl.Swarm(exchange=kind).fly(seed=seed) for seed in SEEDS] for kind in ("both", "states"))
    assert all(flight.arrived == 25 and flight.seconds <= 25 for flight in both)
    assert sum(flight.run.bits for flight in both) < sum(flight.run.bits for flight in raw)
    assert sum(flight.flocking for flight in both) <= 0.75 * sum(flight.flocking for flight in raw)
    assert np.mean([flight.field_error for flight in both]) < 0.5


@pytest.mark.parametrize(("exchange", "bits"), [("states", 128), ("hjb", 480), ("fpk", 448), ("both", 928)])
def test_each_exchange_sends_its_bits_after_the_first_states(exchange, bits):
    flight = fl.Swarm(exchange=exchange, uavs=4).fly()
    steps = len(flight.states) - 1
    rounds = steps if exchange == "states" else -(-steps // 10)
    assert [past.bits.tolist() for past in flight.run.history] == [[128] * 4] + [[bits] * 4] * (rounds - 1)


def test_the_measures_follow_from_the_path():
    flight = fl.Swarm(gusts=0).fly()
    positions, velocities = flight.states[..., :2], flight.states[..., 2:]
    assert positions[0].mean(axis=0) == pytest.approx([150, 100])
    assert pdist(positions[0]).min() == pytest.approx(1.41, abs=0.01)
    arrivals = (np.linalg.norm(positions, axis=2) <= 10).argmax(axis=0)
    assert flight.seconds == pytest.approx(arrivals.max() / 10)
    pushes = np.diff(velocities, axis=0) / 0.1 + 0.1 * (velocities[:-1] - [1, -1])
    energies = [0.1 * np.sum(pushes[:arrival, uav] ** 2) for uav, arrival in enumerate(arrivals)]
    assert flight.motion_energy == pytest.approx(np.mean(energies))


def test_near_misses_count_each_pair_once_and_only_far_out():
    flight = fl.Swarm(exchange="none").fly()
    positions = flight.states[..., :2]
    far = np.where(np.linalg.norm(positions, axis=2, keepdims=True) > 50, positions, np.nan)
    assert flight.near_misses == np.any([pdist(step) <= 0.1 for step in far], axis=0).sum() > 0


def test_a_swarm_that_is_cut_off_flies_on_in_silence():
    silent = fl.Swarm(exchange="none").fly()
    assert silent.run.bits == 25 * 128
    lossy = fl.Swarm().fly(link=Losing(dict.fromkeys(range(2, 99), slice(None))))
    spent = fl.Swarm().fly(budget=fl.Budget(rounds=1))
    assert np.array_equal(lossy.states, silent.states)
    assert np.array_equal(spent.states, silent.states)
    assert (spent.run.stopped_by, spent.arrived) == ("rounds", 25)


def test_without_learning_nothing_is_sent_and_the_flight_is_slow():
    flight = fl.Swarm(exchange="none", learning_rate=0).fly()
    assert (flight.run.bits, flight.arrived) == (0, 25)
    assert flight.seconds > 40


def test_a_flight_ends_after_100_seconds():
    flight = fl.Swarm(uavs=2, wind=(40, 40)).fly()
    assert (flight.seconds, flight.arrived, flight.run.stopped_by) == (100, 0, "finished")


@pytest.mark.parametrize(
    "settings",
    [{"exchange": "B"}, {"uavs": 1001}, {"wind": 1}, {"gusts": -1}, {"period": 5, "exchange": "none"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fl.Swarm(**settings)
