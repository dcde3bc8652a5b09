import numpy as np
import pytest

import fl_core as fl
from fl_core.schemes import blockage, heteromodal
from fl_core.schemes.heteromodal import ENCODER, Station
from tests.fl_core.schemes.runs import SEEDS, Losing


@pytest.fixture(scope="module")
def scene():
    return blockage.record(60, np.random.default_rng(0))


def station(scene, **settings):
    return Station(fl.Heteromodal(**settings), scene, scene, *np.random.default_rng(0).spawn(2))


def test_the_scene_has_its_stated_timing_and_levels():
    powers, (fast, slow), targets = blockage.record(600, np.random.default_rng(0))
    assert (fast.shape[1:], slow.shape[1:]) == ((4, 16), (2, 16))
    assert np.array_equal(targets[:-5], powers[5:, -1])  # five samples are 500 ms
    # A's pixel 12 and B's pixel 3 are 0.1 m to either side of the link.
    clear, blocked = fast[:, -1, 11:15].max(axis=1) < 0.1, np.minimum(fast[:, -1, 12], slow[:, -1, 3]) > 0.45
    assert (powers[clear, -1].mean(), powers[clear, -1].std()) == pytest.approx((0, 1), abs=0.2)
    assert np.median(powers[blocked, -1]) == pytest.approx(-15, abs=0.5)


@pytest.mark.parametrize(
    "settings",
    [{}, {"interpolate": "camera"}, {"interpolate": "none"}, {"fuse": "concatenate"}, {"cameras": "B"}],
)
def test_the_gradients_match_finite_differences(scene, settings):
    learner, rows = station(scene, **settings), np.arange(len(scene.targets))
    values = {
        camera: learner.encode(learner.weights, camera, scene.frames[camera]) for camera in learner.views
    }
    gradients = learner.gradients(rows, values, {camera: own[-1] for camera, own in values.items()})
    assert len(gradients) == len(learner.scheme.cameras) + 1
    for party, gradient in gradients.items():
        nudge = np.zeros(len(learner.weights))
        nudge[learner.parts[party]] = direction = 1e-8 * np.random.default_rng(1).normal(size=len(gradient))
        rise = learner.measure(learner.weights + nudge).loss - learner.measure(learner.weights - nudge).loss
        assert rise / 2 / 10**2 == pytest.approx(gradient @ direction, rel=1e-5, abs=0)


def test_with_an_affine_encoder_both_interpolations_agree(scene):
    def predictions(weights):
        return [station(scene, interpolate=where).predict(weights, scene) for where in ("station", "camera")]

    weights = station(scene).weights
    assert not np.allclose(*predictions(weights))
    ENCODER.matrices(weights[ENCODER.size :])[0][-1] = 20  # biases that keep every unit of B active
    assert np.allclose(*predictions(weights))


def test_interpolation_is_linear():
    assert heteromodal._resampling(2, 4) @ [3, 9] == pytest.approx([3, 5, 7, 9])
    assert heteromodal._resampling(4, 2) @ [3, 0, 0, 9] == pytest.approx([3, 9])


def test_the_stations_size_does_not_depend_on_the_number_of_cameras(scene):
    assert [station(scene, cameras=cameras).head.size for cameras in ("A", "B", "AB")] == [2433] * 3
    assert station(scene, fuse="concatenate").head.size == 4481


@pytest.mark.parametrize(("where", "frames"), [("station", [4, 2]), ("camera", [4, 4]), ("none", [2, 2])])
def test_each_frame_costs_256_bits_each_way(where, frames):
    forecast = fl.Heteromodal(interpolate=where, steps=1).train()
    (past,) = forecast.run.history
    assert past.bits.tolist() == past.down_bits.tolist() == [64 * 256 * count for count in frames]
    assert forecast.bits_per_sample == 256 * sum(frames)


def test_a_camera_whose_upload_is_lost_takes_no_part():
    lossy = fl.Heteromodal(steps=2).train(link=Losing({1: [1], 2: [1]})).run
    assert np.array_equal(lossy.weights, fl.Heteromodal(steps=2, cameras="A").train().run.weights)


def test_cameras_cut_the_error():
    errors = [
        np.mean(
            [fl.Heteromodal(cameras=cameras).train(seed=seed, evaluate_every=1500).rmse for seed in SEEDS]
        )
        for cameras in ("AB", "")
    ]
    assert errors[0] <= min(3.0, 0.65 * errors[1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"cameras": "C"}, "cameras"), ({"cameras": "", "use_power": False}, "nothing to predict from")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fl.Heteromodal(**settings)
