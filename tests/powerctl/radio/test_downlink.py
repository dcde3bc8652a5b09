import numpy as np
import pytest

from powerctl.radio import RECEIVERS, CellFree, deploy
from tests.powerctl.radio import simulation
from tests.powerctl.radio.simulation import GAINS_DB, NETWORK, NOISE, POWERS, SERVING, radio


@pytest.mark.parametrize("receiver", ["mr", "lp-mmse", "mmse", "p-mmse"])
def test_sinrs_and_ap_powers_match_a_simulated_transmission(receiver):
    channels, estimates, errors = simulation.fading(30_000)
    precoders = simulation.combiners(receiver, estimates, errors, np.full(4, 0.1))
    norms = (abs(precoders) ** 2).sum(axis=3).mean(axis=0)
    if receiver in ("mmse", "p-mmse"):
        share = norms / norms.sum(axis=0)
    else:
        split = 10 ** (GAINS_DB / 20) * SERVING
        split *= np.array([[0.2], [0.1], [0.4]]) / split.sum(axis=1, keepdims=True)
        share = split / split.sum(axis=0)
    precoders *= np.sqrt(POWERS * share / np.where(SERVING, norms, 1))[..., None]
    received = np.einsum("smja,smia->sji", channels.conj(), precoders)
    wanted = abs(received.mean(axis=0).diagonal()) ** 2
    expected = wanted / ((abs(received) ** 2).mean(axis=0).sum(axis=1) - wanted + NOISE)

    downlink = radio(receiver, samples=20_000).downlink(**NETWORK, ap_power=[0.2, 0.1, 0.4])
    assert downlink.sinr(POWERS) == pytest.approx(expected, rel=0.05)
    assert downlink.ap_share == pytest.approx(share, abs=0.01)


def test_the_closed_form_without_correlation_is_that_of_identity_matrices():
    plain, tables = (radio("mr").downlink(**NETWORK | {"correlation": c}) for c in (None, np.eye(3)))
    assert plain.sinr(POWERS) == pytest.approx(tables.sinr(POWERS), rel=1e-12)


def test_shares_of_ones_own_choose_the_ap_that_sends():
    gains = np.array([[-100.0], [-110.0]])
    downlink = CellFree().downlink(gains, ap_share=[[0], [1]])
    snr = 0.2 * 1e-11 / NOISE
    quality = 1e-11 / (1e-11 + NOISE)
    assert downlink.sinr([0.2]) == pytest.approx([4 * quality * snr / (snr + 1)], rel=1e-12)


@pytest.mark.parametrize("receiver", RECEIVERS)
def test_fractional_power_control_keeps_every_limit_and_survives_a_user_with_no_path(receiver):
    chosen, gains = CellFree(receiver=receiver, clusters=True, samples=20), deploy(seed=0).gains_db.copy()
    gains[:, 5], limits = -np.inf, np.linspace(0.1, 0.4, 16)
    downlink = chosen.downlink(gains, ap_power=limits)
    powers = chosen.fractional_powers(gains, downlink=downlink)
    load = downlink.ap_share @ powers / limits
    assert np.flatnonzero(downlink.rates(powers) == 0).tolist() == [5]
    assert load.max() <= 1 + 1e-12
    if receiver in ("mmse", "p-mmse"):
        assert load.max() > 0.2
    else:
        assert load == pytest.approx(1)


def test_fractional_uplink_powers_follow_the_gain_to_the_cluster():
    gains, serving = [[-100, -120, -90], [-100, -120, -110]], [[1, 1, 0], [0, 0, 1]]
    powers = CellFree().fractional_powers(gains, serving=serving)
    assert powers == pytest.approx([0.01, 0.1, 0.1 / np.sqrt(10)])
    assert CellFree().fractional_powers(gains, exponent=0) == pytest.approx([0.1] * 3)


@pytest.mark.parametrize(
    ("receiver", "arguments", "message"),
    [
        ("mr", {"ap_power": 0}, r"ap_power \(W\) must be a number from"),
        ("mr", {"ap_power": [1, 1]}, "each of 3 APs"),
        ("mr", {"ap_share": np.ones((4, 3))}, "ap_share has shape"),
        ("mr", {"ap_share": SERVING * 1.0}, "user 0.*add up to 1"),
        ("mr", {"ap_share": np.full((3, 4), 1 / 3)}, "AP 0 doesn't serve or reach user 1"),
        ("mmse", {"ap_share": SERVING / SERVING.sum(axis=0)}, "for local precoders"),
    ],
)
def test_bad_downlinks_are_refused_with_the_cause(receiver, arguments, message):
    with pytest.raises(ValueError, match=message):
        radio(receiver).downlink(**NETWORK, **arguments)
