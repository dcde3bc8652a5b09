import numpy as np
import pytest
from scipy.sparse import csr_array

from powerctl.radio import CellFree, Propagation, deploy
from powerctl.radio.deployment import Area
from powerctl.radio.sparse import draw_links, far_gain, sparse_uplink

NO_SHADOWING = Propagation(shadowing_db=0)
POWERS = np.random.default_rng(0).uniform(0.001, 0.1, 200)


def metres(drop):
    return drop.ap_height / np.tan(np.radians(drop.elevation_deg))


@pytest.mark.parametrize("layout", ["grid", "random"])
@pytest.mark.parametrize("settings", [{}, {"clusters": True, "pilot_power": POWERS[::-1]}, {"pilots": 199}])
def test_a_reach_that_covers_the_square_gives_the_dense_network(layout, settings):
    radio, drop = CellFree(**settings), (200, 150, 3000, layout, 4)
    dense = radio.drop(*drop, propagation=NO_SHADOWING)
    sparse = radio.drop(*drop, propagation=NO_SHADOWING, reach=2200)
    assert sparse.sinr(POWERS) == pytest.approx(dense.sinr(POWERS), rel=1e-10)


def test_the_kept_links_are_those_within_reach_across_the_wrapped_edges(monkeypatch):
    monkeypatch.setattr("powerctl.radio.sparse._BLOCK_LINKS", 500)
    drop = deploy(200, 150, 3000, "random", seed=1, propagation=NO_SHADOWING)
    links = (
        draw_links(Area(200, 150, 3000, "random", Propagation()), 600, np.random.default_rng(1)).toarray().T
    )
    links, near = links[:-1], metres(drop) <= 600
    assert np.array_equal(links > 0, near)
    shadowing = 10 * np.log10(links[near]) - drop.gains_db[near]
    assert (shadowing.mean(), shadowing.std()) == pytest.approx((0, 4), abs=0.2)


@pytest.mark.parametrize("reach", [500, 1700])
def test_the_far_gain_is_the_mean_over_dense_drops(reach):
    stack = deploy(50, 16, 3000, seed=0, count=300)
    beyond = (10 ** (stack.gains_db / 10) * (metres(stack) > reach)).sum(axis=2).mean()
    assert far_gain(Area(50, 16, 3000, "grid", Propagation()), reach) / beyond == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("far_field", "far_power"), [("full", 0.1), ("mean", POWERS.mean()), ("none", 0)])
def test_the_far_field_is_noise_on_the_pilots_and_on_the_data(far_field, far_power):
    drop, far, radio = deploy(200, 150, 3000, seed=2), 2e-12, CellFree()
    gains, pilot = 10 ** (drop.gains_db / 10) * (metres(drop) < 700), radio.assign_pilots(drop)
    same = pilot[:, None] == pilot
    share = 4 * gains / (gains @ same + far * 0.1 + radio.noise)
    norm, contamination = share * gains, (share.T @ gains) ** 2 * same * (1 - np.eye(200))
    disturbance = norm.T @ (gains @ POWERS + radio.noise + far * far_power) + contamination @ POWERS
    uplink = sparse_uplink(radio, csr_array(np.vstack([gains, np.ones(200)]).T), far, far_field, pilot)
    assert uplink.sinr(POWERS) == pytest.approx(POWERS * norm.sum(axis=0) ** 2 / disturbance, rel=1e-10)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: CellFree().drop(20_000), "limit is 10,000.*reach="),
        (lambda: CellFree().drop(1_000_001, reach=800), "users.*1,000,000"),
        (lambda: CellFree().drop(10**6, 800_000, reach=800), "links.*raise side"),
        (lambda: CellFree().drop(10**6, 1, reach=800), "pairs of users"),
        (lambda: CellFree().drop(reach=50, seed=0), "no AP serves user .*reach of 50 m"),
        (lambda: CellFree().drop(reach=-1), "reach"),
        (lambda: CellFree().drop(reach=800, count=2), "can't be stacked"),
        (lambda: CellFree().drop(reach=800, far_field="zero"), "unknown far_field"),
        (lambda: CellFree().drop(far_field="none"), "pass reach"),
        (lambda: CellFree(receiver="lsfd").drop(reach=800), "receiver='mr'"),
    ],
)
def test_bad_sparse_drops_are_refused_with_the_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
