import numpy as np
import pytest

import fl_core as fl
from tests.fl_core.links import FixedRates

UPDATE = np.random.default_rng(0).normal(size=40)


def exchange(coder, codec, update):
    """One user's round: whether it spoke, and the update as the server sees it."""
    payload = coder.payload(0, update)
    message = coder.encode(0, payload, codec)
    return bool(message), coder.receive(0, payload, message, codec).copy()


def test_innovation_coding_shrinks_the_error_of_a_steady_update_geometrically():
    coder = fl.Innovation().open(1, 40)
    for count in range(1, 12):
        error = exchange(coder, fl.Uniform(2), UPDATE)[1] - UPDATE
        assert np.abs(error).max() <= np.abs(UPDATE).max() / 3**count * 1.0001


def test_error_feedback_loses_nothing_in_the_long_run():
    coder = fl.ErrorFeedback().open(1, 40)
    mean = np.mean([exchange(coder, fl.TopQ(0.1), UPDATE)[1] for _ in range(500)], axis=0)
    assert mean == pytest.approx(UPDATE, abs=0.05)


def test_a_lazy_user_speaks_first_and_then_after_a_hundred_silent_rounds():
    coder = fl.Innovation(skip=True).open(1, 40)
    coder.moved(100 * UPDATE)
    spoke = [exchange(coder, fl.Uniform(2), UPDATE)[0] for _ in range(204)]
    assert np.flatnonzero(spoke).tolist() == [0, 101, 202]


@pytest.mark.parametrize(("innovation", "speaks"), [(0.79, False), (0.81, True)])
def test_a_lazy_user_weighs_its_innovation_against_the_last_ten_moves(innovation, speaks):
    coder = fl.Innovation(skip=True).open(1, 1)
    exchange(coder, fl.Uniform(20), np.ones(1))
    for move in [100] + [1] * 10:
        coder.moved(np.array([move]))
    spoke, seen = exchange(coder, fl.Uniform(20), np.array([1 + innovation**0.5]))
    assert spoke == speaks
    assert seen == pytest.approx(1 + speaks * innovation**0.5)


def test_a_round_in_which_everyone_is_silent_costs_only_its_computation(digits):
    settings = {"codec": fl.Uniform(4), "link": FixedRates([1e6] * 2), "computation": fl.Computation()}
    run = fl.train(
        digits, users=2, coding=fl.Innovation(skip=True), optimizer=fl.GradientDescent(), **settings
    )
    silent = [past for past in run.history if not past.bits.any()]
    assert silent[0].energy == pytest.approx(1438 * 20_000 * 1e-28 * 4e18)
    assert silent[0].latency == pytest.approx(719 * 20_000 / 2e9)
    assert silent[0].loss < silent[0].loss_before
    assert run.accuracy > 0.9


@pytest.mark.parametrize(
    ("width", "settings"),
    [
        (2, {}),
        (2, {"optimizer": fl.GradientDescent()}),
        (3, {"model": fl.MLP(), "split": fl.Dirichlet()}),
    ],
)
def test_skipping_saves_bits_and_keeps_the_accuracy_on_a_coarse_grid(digits, width, settings):
    always, lazy = (
        fl.train(digits, codec=fl.Uniform(width), coding=fl.Innovation(skip), **settings)
        for skip in (False, True)
    )
    assert lazy.accuracy > always.accuracy - 0.025
    assert lazy.bits < 0.9 * always.bits


@pytest.mark.parametrize(
    ("codec", "coding"),
    [
        (fl.EMQ(), fl.ErrorFeedback()),
        (fl.TopQ(0.05), fl.ErrorFeedback()),
        (fl.Fitted(0.5), fl.ErrorFeedback()),
        (fl.Uniform(4), fl.Innovation()),
        (fl.Aquila(), fl.Innovation()),
        (fl.MixedResolution(4, 0.3), fl.Direct()),
    ],
    ids=repr,
)
def test_the_codec_chooses_its_coding_but_never_the_optimizer(digits, codec, coding):
    settings = {"users": 3, "codec": codec, "budget": fl.Budget(rounds=3)}
    spelled_out = fl.train(digits, coding=coding, optimizer=fl.SGD(), **settings)
    assert np.array_equal(fl.train(digits, **settings).weights, spelled_out.weights)
