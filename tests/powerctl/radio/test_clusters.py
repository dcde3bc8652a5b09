import numpy as np
import pytest

from powerctl.radio import CellFree, deploy
from tests.powerctl.radio.simulation import GAINS_DB


def test_an_ap_serves_the_strongest_on_each_pilot_and_those_who_hear_it_best():
    gains = [[-80, -120, -90, -100, -95], [-120, -80, -130, -90, -130], [-np.inf, -99, -np.inf, -98, -np.inf]]
    serving = CellFree(pilots=2, clusters=True).serving(gains, pilot_index=[0, 1, 0, 1, 0])
    assert serving.astype(int).tolist() == [[1, 0, 1, 1, 1], [1, 1, 0, 1, 0], [0, 0, 0, 1, 0]]


def test_a_lone_user_in_a_cluster_is_a_network_of_those_aps():
    gains, radio = deploy(1, 9, seed=0).gains_db, CellFree()
    serving = np.arange(9)[:, None] % 2 == 0
    assert radio.uplink(gains, serving=serving).sinr(0.1) == pytest.approx(radio.uplink(gains[::2]).sinr(0.1))


def test_clusters_are_the_serving_table_that_the_radio_shows():
    drop, radio = deploy(seed=0), CellFree(clusters=True)
    serving = radio.serving(drop)
    assert serving.sum(axis=0).mean() == pytest.approx(8, abs=0.2)
    assert np.array_equal(
        radio.uplink(drop).interference, CellFree().uplink(drop, serving=serving).interference
    )
    assert CellFree().serving(drop).all()


@pytest.mark.parametrize(
    ("serving", "message"),
    [
        ([[1, 1, 0, 1], [1, 0, 0, 1], [0, 1, 0, 0]], "no AP serves user 2"),
        (np.ones((4, 3)), r"\(4, 3\).*\(3, 4\)"),
        (np.full((3, 4), 0.5), "only 0 and 1"),
        ([[0, 1], [2], [1], [0]], "differ in length"),
    ],
)
def test_bad_serving_sets_are_refused_with_the_cause(serving, message):
    with pytest.raises(ValueError, match=message):
        CellFree().uplink(GAINS_DB, serving=serving)
