from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import exp1
from scipy.stats import norm

from fl_core.link import Uploads
from powerctl.links.lossy import lossy_delivery
from powerctl.links.ofdma import OfdmaLink
from powerctl.radio.ofdma import Ofdma, SliceSnr


def opened(link, users):
    return link.open(np.full(users, 1 / users), np.random.default_rng(0))


@pytest.mark.parametrize("users", [1, 20, 64, 150])
def test_the_mean_rate_is_the_ergodic_capacity_of_an_equal_slice(users):
    radio, rng, bandwidth = Ofdma(), np.random.default_rng(0), 64 * 150e3 / users
    snr = 10**-0.7 / 800**3 / (1e-20 * bandwidth)
    bits, metres = np.full(users, 1000), np.full(users, 800.0)
    rates = [bits / radio.airtime(bits, radio.snr(metres, rng)) for _ in range(300)]
    assert np.mean(rates) == pytest.approx(bandwidth * np.exp(1 / snr) * exp1(1 / snr) / np.log(2), rel=0.003)


def test_users_fill_the_disc_uniformly():
    distances = Ofdma().distances(10_000, np.random.default_rng(0))
    assert distances.max() <= 1000
    assert np.mean(distances < 500) == pytest.approx(0.25, abs=0.015)


@given(st.integers(1, 10**6), st.floats(0.01, 1e6), st.floats(1e-9, 0.4))
def test_a_short_packet_takes_the_least_channel_uses_that_carry_it(bits, snr, error):
    def carried(uses):
        dispersion = (1 - (1 + snr) ** -2) * np.log2(np.e) ** 2
        return uses * np.log2(1 + snr) - np.sqrt(uses * dispersion) * norm.isf(error)

    one_hertz = SliceSnr(np.array([0]), np.array([1.0]), np.array([snr]), 1.0)
    (uses,) = Ofdma(error_probability=error).airtime(np.array([bits]), one_hertz)
    assert uses == int(uses)
    assert carried(uses - 1) < bits <= carried(uses)


def test_short_packets_are_slower_and_sometimes_lost():
    uploads = Uploads.of(np.full(2000, 200))
    shannon, short = (opened(OfdmaLink(error_probability=error), 2000).send(uploads) for error in (None, 0.1))
    assert shannon.delivered.all()
    assert short.delivered.mean() == pytest.approx(0.9, abs=0.02)
    assert (short.energy > shannon.energy).all()


def test_the_quote_is_the_next_rounds_energy_and_fading_changes():
    channel, uploads = opened(OfdmaLink(), 3), Uploads.of(np.array([1000, 0, 3000]))
    quote = channel.energy_per_bit(uploads)
    delivery = channel.send(uploads)
    assert delivery.energy.sum() == pytest.approx(4000 * quote)
    assert delivery.energy.max() == pytest.approx(10**-0.7 * delivery.latency)
    assert delivery.powers == pytest.approx([10**-0.7, 0, 10**-0.7])
    assert channel.energy_per_bit(uploads) != quote


@pytest.mark.parametrize(
    ("decoded", "required", "latency", "delivered"),
    [
        ([1, 1, 1], [0, 0, 0], 1, [1, 0, 0]),
        ([0, 1, 1], [0, 0, 0], 2, [0, 1, 0]),
        ([1, 0, 1], [0, 1, 0], 2, [1, 0, 0]),
        ([0, 0, 0], [0, 0, 0], 3, [0, 0, 0]),
    ],
)
def test_a_lost_upload_costs_energy_and_does_not_count_toward_the_quorum(
    decoded, required, latency, delivered
):
    uploads = replace(Uploads.of(np.ones(3, int)), quorum=1, required=np.array(required, bool))
    delivery = lossy_delivery(uploads, np.array([1.0, 2.0, 3.0]), 1.0, np.array(decoded, bool))
    assert (delivery.latency, delivery.delivered.tolist()) == (latency, delivered)
    assert delivery.energy.tolist() == np.minimum([1, 2, 3], latency).tolist()


@pytest.mark.parametrize("setting", [{"error_probability": 0}, {"subchannels": 0}, {"power_dbm": np.nan}])
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        OfdmaLink(**setting)
