from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fl_core as fl
from powerctl.links import AlohaLink


def history(losses, latency=1.0, energy=1.0):
    """Rounds that lead through these losses, the first being the initial model's."""
    pairs = pairwise(losses)
    return [SimpleNamespace(loss_before=old, loss=new, latency=latency, energy=energy) for old, new in pairs]


# Whole numbers and sixteenths keep the arithmetic exact, so that ties are real ties.
@given(st.lists(st.integers(0, 300), min_size=1, max_size=60), st.integers(1, 15), st.integers(1, 100))
def test_theorem_1_the_causal_stop_is_the_optimum_or_the_round_after(drops, sixteenths, cost):
    losses = 20_000 - np.cumsum([0, *sorted(drops, reverse=True), 0])
    goal = [sixteenths * cost * k + (16 - sixteenths) * losses[k] for k in range(1, len(losses))]
    optimum = goal.index(min(goal)) + 1
    rule, rounds = fl.CausalStop(sixteenths / 16, window=1), history(losses, latency=cost)
    assert rule.best_round(rounds) == optimum
    assert rule.stopping_round(rounds) in (optimum, optimum + 1)


def test_a_window_rides_out_noise_that_stops_the_plain_rule_early():
    plain, windowed = fl.CausalStop(0.001, window=1), fl.CausalStop(0.001)
    rounds = history(np.random.default_rng(0).lognormal(0, 0.02, 600) * (0.2 + 2 / (1 + np.arange(600) / 20)))
    excess = windowed.objective(rounds) / windowed.objective(rounds).min()
    assert excess[plain.stopping_round(rounds) - 1] > 1.5
    assert excess[windowed.stopping_round(rounds) - 1] < 1.1


def test_the_cost_is_latency_or_energy_and_the_window_must_fill():
    rounds = history([20, 12, 8, 6, 5, 4.5], latency=4, energy=1)
    assert fl.CausalStop(0.5, 1, "latency").stopping_round(rounds) == 2
    assert fl.CausalStop(0.5, 1, "energy").stopping_round(rounds) == 4
    assert fl.CausalStop(0.5, 2, "energy").stopping_round(rounds) == 5
    assert fl.CausalStop(0.99, 6).stopping_round(rounds) is None


def test_a_stopped_run_is_a_prefix_of_the_unstopped_one_and_returns_its_best_model(digits):
    rule = fl.CausalStop(0.01, window=3)
    settings = {"users": 4, "link": AlohaLink(), "codec": fl.EMQ(), "optimizer": fl.SGD(0.7, batch=4)}
    stopped, full = fl.train(digits, stop=rule, **settings), fl.train(digits, **settings)
    assert stopped.stopped_by == "stop-rule"
    assert stopped.rounds == rule.stopping_round(full.history) < full.rounds
    assert stopped.rows() == full.rows()[: stopped.rounds]
    assert stopped.loss == min(past.loss for past in stopped.history) < stopped.history[-1].loss
    assert stopped.loss == fl.Logistic().loss(stopped.weights, digits.features, digits.labels)


@pytest.mark.parametrize(
    ("arguments", "name"), [([1], "beta"), ([0.5, 0], "window"), ([0.5, 1, "bits"], "cost")]
)
def test_bad_settings_are_refused(arguments, name):
    with pytest.raises(ValueError, match=name):
        fl.CausalStop(*arguments)
