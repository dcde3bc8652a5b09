import math

import numpy as np
import pytest

import fl_core as fl
from fl_core.decentralized import GADMM, AnalogADMM, train_network
from fl_core.decentralized.analog import bits_per_use
from tests.fl_core.schemes.runs import SEEDS


def test_analog_admm_trains_a_network_in_a_tenth_of_its_twins_channel_uses(digits):
    analog, twin = (
        [train_network(digits, seed=s, digital=digital) for s in SEEDS] for digital in (False, True)
    )
    uses = [sum(one.channel_uses[one.accuracies >= 0.9][0] for one in traces) for traces in (analog, twin)]
    assert np.mean([trace.accuracies[-1] for trace in analog]) >= 0.94
    assert uses[0] <= uses[1] / 10
    assert analog[0].channel_uses[0] == 2410
    assert twin[0].channel_uses[0] == pytest.approx(10 * 32 * 2410 / bits_per_use(40))


@pytest.mark.parametrize("snr_db", [-40, 0, 40])
def test_the_capacity_is_the_mean_over_rayleigh_fading(snr_db):
    gains = -np.log((np.arange(100_000) + 0.5) / 100_000)
    assert bits_per_use(snr_db) == pytest.approx(np.log2(1 + 10 ** (snr_db / 10) * gains).mean(), rel=1e-4)


@pytest.mark.parametrize("digital", [False, True])
def test_on_a_convex_model_it_finds_the_pooled_optimum(digital):
    features = np.random.default_rng(0).normal(size=(90, 2))
    labels = features @ [1, -1] + np.random.default_rng(1).normal(size=90) > 0
    data, model = fl.Dataset(features, labels, features, labels), fl.Logistic(l2=0.1)
    method = AnalogADMM(0.3, math.inf)
    trace = train_network(data, method, 150, digital=digital, users=3, split="sorted", model=model)
    assert np.abs(model.gradient(trace.weights, features, data.labels)).max() < 1e-4


def test_noise_reaches_the_analog_model(digits):
    clear, noisy = (train_network(digits, AnalogADMM(0.1, snr_db), 5).accuracies[-1] for snr_db in (40, -30))
    assert noisy < clear - 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": GADMM(1)}, "must be an AnalogADMM"),
        ({"steps": 0}, "steps"),
        ({"learning_rate": 1e30, "method": AnalogADMM(1e-40)}, "diverged"),
    ],
)
def test_what_cannot_work_is_named(digits, options, message):
    with pytest.raises(ValueError, match=message):
        train_network(digits, **options)
