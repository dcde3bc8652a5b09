import numpy as np
import pytest

import fl_core as fl
from powerctl.links.gpr import ScheduledLink
from powerctl.radio.fading import CorrelatedFading, FadingForecast


def test_fading_is_rayleigh_with_the_kernels_autocorrelation():
    fading = CorrelatedFading((100, 30), 3.0, np.random.default_rng(0))
    gains = np.array([fading.step().ravel() for _ in range(200)])
    assert np.mean(gains > 0.5) == pytest.approx(np.exp(-0.5), abs=0.01)
    for lag in (0, 1, 3, 6):
        covariance = np.mean((gains[lag:] - 1) * (gains[: 200 - lag] - 1))
        assert covariance == pytest.approx(np.exp(-(lag**2) / 18), abs=0.04)


@pytest.mark.parametrize("now", [6, 9, 100])
def test_the_forecast_is_the_posterior_of_the_latest_samples(now):
    forecast = FadingForecast(np.full((1, 2), 1.2), coherence=2.0, window=2)
    for sample in [(1, 9.0), (2, 0.3), (5, 2.0)]:
        forecast.observe((0, 1), *sample)
    rounds = np.array([2, 5, now])
    kernel = np.exp(-(np.subtract.outer(rounds, rounds) ** 2) / 8)
    weights = np.linalg.solve(kernel[:2, :2] + 1e-3 * np.eye(2), kernel[:2, 2])
    mean, variance = forecast.predict(now)
    assert mean[0] == pytest.approx([1.2, 1.2 + weights @ [0.3 - 1.2, 2.0 - 1.2]])
    assert variance[0] == pytest.approx([1, 1 - weights @ kernel[:2, 2]])


def play(link, users, rounds):
    """Who was chosen and who was delivered, per round."""
    channel = link.open(np.full(users, 1 / users), np.random.default_rng(0))
    chosen, delivered = [], []
    for _ in range(rounds):
        picked = channel.choose()
        chosen.append(np.ones(users, bool) if picked is None else picked)
        delivered.append(channel.send(fl.Uploads.of(1000 * chosen[-1])).delivered)
    return np.array(chosen), np.array(delivered)


def test_blind_uploads_succeed_at_the_rayleigh_rate_and_are_shared_evenly():
    chosen, delivered = play(ScheduledLink(scheduler="proportional-fair", coherence=1), 20, 500)
    assert (chosen.sum(axis=1) == 6).all()
    assert delivered.sum() / chosen.sum() == pytest.approx(np.exp(-(10**-0.2)), abs=0.03)
    assert np.ptp(delivered.sum(axis=0)) <= 2


def test_measured_uploads_never_fail_but_lose_a_block():
    chosen, delivered = play(ScheduledLink(scheduler="measured"), 20, 30)
    assert np.array_equal(chosen, delivered)
    assert (chosen.sum(axis=1) == 5).all()


def test_the_ideal_link_delivers_everyone():
    assert play(ScheduledLink(scheduler="ideal"), 20, 2)[1].all()


def test_forecasts_avoid_fades():
    chosen, delivered = play(ScheduledLink(blocks=2), 2, 250)
    assert delivered.sum() / chosen.sum() > np.exp(-(10**-0.2)) + 0.15


def test_a_user_whose_mean_is_under_the_threshold_is_not_locked_out():
    chosen, _ = play(ScheduledLink(blocks=1, mean_snr_db=0, coherence=2), 1, 100)
    assert 0 < chosen[50:].sum() < 40


def test_failed_uploads_cost_energy_and_leave_the_model_alone():
    link = ScheduledLink(scheduler="proportional-fair", mean_snr_db=-60)
    run = fl.train(fl.load_data("digits"), link=link, budget=fl.Budget(rounds=3))
    assert (run.rounds, run.loss) == (3, run.initial_loss)
    assert run.energy == pytest.approx(0.1 * run.bits / (180e3 * np.log2(1 + 10**0.8)))


@pytest.mark.parametrize(
    "setting",
    [
        {"scheduler": "random"},
        {"blocks": 1, "scheduler": "measured"},
        {"mean_snr_db": [1, 2]},
        {"coherence": 0},
    ],
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        play(ScheduledLink(**setting), 3, 1)
