import numpy as np
import pytest

import fl_core as fl
from fl_core.schemes.xormix import masked
from tests.fl_core.schemes.runs import SEEDS, Losing, mean_accuracy, with_learner

EVERYONE = np.ones(3, dtype=bool)


def party(pixels):
    return fl.User(
        np.array(pixels) / 255, np.zeros(2, int), fl.MLP(), fl.SGD(), 0.1, np.random.default_rng(0)
    )


def test_decoding_differs_from_the_blend_just_where_the_dummies_do():
    blend = np.array([7, 200, 0, 255], dtype=np.uint8)
    user, server = party([[0, 10, 90, 255], [2, 30, 10, 255]]), party([[1, 21, 50, 0]] * 2)
    code = masked(blend, user, 0, 2)
    assert code.tolist() == [7 ^ 1, 200 ^ 20, 50, 0]
    assert masked(code, user, 0, 2).tolist() == blend.tolist()
    assert (masked(code, server, 0, 2) != blend).tolist() == [False, True, False, True]


@pytest.mark.parametrize("method", ["xor", "raw", "copies"])
def test_the_servers_labels_end_up_balanced(digits, method):
    _, learner = with_learner(digits, fl.XorMixFL(targets=[3, 8], steps=1, method=method))
    assert np.bincount(learner.server.labels).tolist() == [60, 60, 60, 2, 60, 60, 60, 60, 2, 60]
    assert learner.gathered(EVERYONE)[1].sum(axis=0).tolist() == [60] * 10


def test_each_party_has_samples_of_its_own(digits):
    _, learner = with_learner(digits, fl.XorMixFL(steps=1))
    parties = [learner.server, *learner.users]
    rows = np.concatenate([party.features for party in parties])
    assert len(np.unique(rows, axis=0)) == len(rows) == np.sum(digits.labels > 2) + 4 * 3 * 2
    assert all(np.bincount(party.labels)[:3].tolist() == [2, 2, 2] for party in parties)


@pytest.mark.parametrize("model", [None, fl.Logistic(), fl.MLP(100)])
def test_digits_take_the_same_bits_whatever_the_model(digits, model):
    run = fl.train(digits, scheme=fl.XorMixFL(steps=1), model=model, budget=fl.Budget(rounds=5))
    assert (run.bits, run.rounds, run.stopped_by) == (94_656, 1, "finished")
    assert run.down_bits == 3 * 32 * len(run.weights)


def test_the_server_does_not_train_on_a_lost_upload(digits):
    scheme = fl.XorMixFL(steps=40)
    lost = fl.train(digits, scheme=scheme, link=Losing({1: [0, 1, 2]}))
    alone = fl.train(digits, scheme=fl.XorMixFL(steps=40, method="standalone"))
    assert np.array_equal(lost.weights, alone.weights)
    assert not np.array_equal(fl.train(digits, scheme=scheme).weights, alone.weights)


def test_the_steps_are_the_schemes_whatever_the_optimizers(digits):
    run = fl.train(digits, scheme=fl.XorMixFL(steps=250, method="fedavg"), optimizer=fl.AdaGrad(steps=5))
    assert sum(past.steps for past in run.history).tolist() == [250] * 3


def test_it_beats_the_published_baselines_on_digits(digits):
    runs = [fl.train(digits, scheme=fl.XorMixFL(), seed=seed) for seed in SEEDS]
    guesses = np.array([fl.MLP(32).scores(run.weights, digits.test_features).argmax(axis=1) for run in runs])
    right = 100 * (guesses == digits.test_labels)
    assert right.mean() >= 86
    assert right[:, digits.test_labels < 3].mean() >= 65
    for baseline in ("standalone", "one-shot"):
        assert right.mean() >= mean_accuracy(digits, fl.XorMixFL(method=baseline)) + 6


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"targets": [11]}, {}, "target 11 is not one of the data's labels"),
        ({"targets": 3}, {}, "targets must list"),
        ({"targets": range(10)}, {}, "every label is a target"),
        ({"per_label": 200}, {}, "label 3 has .* too few .* lower per_label"),
        ({"per_label": 2}, {}, "per_label must be a whole number of at least 3"),
        ({"method": "XOR"}, {}, "method must be one of"),
        ({}, {"split": "sorted"}, "would ignore split"),
        ({}, {"model": fl.MLP(standardize=True)}, "standardize=False"),
    ],
)
def test_what_cannot_work_is_refused(digits, settings, options, message):
    with pytest.raises(ValueError, match=message):
        fl.train(digits, scheme=fl.XorMixFL(**settings), **options)


def test_features_outside_the_unit_interval_are_refused(digits):
    with pytest.raises(ValueError, match=r"must be in \[0, 1\], not 0 to 16"):
        fl.train(fl.Dataset.holding_out(16 * digits.features, digits.labels), scheme=fl.XorMixFL())
