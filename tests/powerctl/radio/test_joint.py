"""The proofs over powers and receiver together, against a search that knows only the channel's formulas."""

import numpy as np
import pytest
from scipy.optimize import minimize

import powerctl as pc
from tests.powerctl.radio.simulation import NOISE

BITS, BANDWIDTH, TARGET = 1e7, 19e6, 0.3


def searched(gains, pilot, kind, rng):
    """The best objective that SLSQP reaches over log powers and every weight, from a random start."""
    aps, users = gains.shape
    same = pilot[:, None] == pilot
    mean = 4 * 0.2 * gains[:, :, None] * gains[:, None] / (0.2 * gains @ same + NOISE)[:, :, None] * same
    norm = np.einsum("mjj->mj", mean)

    def scores(point):
        powers, weights = 0.1 * np.exp(point[:users]), point[users:-1].reshape(aps, users) / np.sqrt(norm)
        coherent = np.einsum("mj,mji->ji", weights, mean) ** 2 * powers
        rest = (coherent * (1 - np.eye(users))).sum(axis=1) + (gains @ powers + NOISE) @ (weights**2 * norm)
        sinr = coherent.diagonal() / rest
        latency = BITS * np.log(2) / BANDWIDTH / np.log1p(sinr)
        # The cost is the largest of these.
        if kind is pc.MaxRounds:
            return np.append(latency / 25, powers @ latency / 0.2), sinr
        return (np.array([powers.sum()]) if kind is pc.MinPower else latency), sinr

    def slack(point):
        costs, sinr = scores(point)
        return np.append(
            point[-1] - np.log(costs), np.log(sinr / TARGET) - 1e-9 if kind is pc.MinPower else []
        )

    start = np.concatenate([-rng.random(users), rng.uniform(0.5, 1, aps * users), [3]])
    bounds = [(-20, 0)] * users + [(-10, 10)] * (aps * users) + [(-20, 20)]
    constraint, options = {"type": "ineq", "fun": slack}, {"maxiter": 500, "ftol": 1e-11}
    found = minimize(lambda point: point[-1], start, bounds=bounds, constraints=constraint, options=options)
    costs, sinr = scores(found.x)
    if kind is pc.MinPower and sinr.min() < TARGET:
        return np.inf
    return costs.max()


CASES = {
    pc.MinMaxLatency: ((BITS,), lambda seconds: seconds),
    pc.MaxMinRate: ((), lambda rate: BITS / rate),
    pc.MaxRounds: ((BITS, 0.2, 25), lambda rounds: 1 / rounds),
    pc.MinPower: ((TARGET,), lambda watts: watts),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", CASES)
def test_a_search_over_powers_and_weights_reaches_the_bound_and_never_passes_it(kind, seed):
    gains_db, pilot = pc.deploy(4, 4, 400, seed=seed).gains_db, np.arange(4) % 2
    arguments, cost = CASES[kind]
    uplink = pc.CellFree(pilots=2, coherence=40, receiver="lsfd").uplink(gains_db, pilot)
    result, rng = pc.solve(kind(uplink, *arguments)), np.random.default_rng(0)
    best = min(searched(10 ** (gains_db / 10), pilot, kind, rng) for _ in range(2))
    assert result.status == "optimal"
    assert cost(result.bound) * (1 - 1e-12) <= best <= cost(result.objective) * (1 + 1e-4)


@pytest.mark.parametrize("receiver", ["mr", "lsfd", "lp-mmse", "mmse", "p-mmse"])
def test_a_saved_result_rebuilds_the_same_rates(receiver, tmp_path):
    radio = pc.CellFree(receiver=receiver, pilots=2, clusters=True, angular_spread_deg=10, samples=20, seed=5)
    result = pc.solve(pc.MaxMinRate(radio.drop(5, 4, 500, seed=0)))
    pc.save(result, tmp_path / "result.json")
    loaded = pc.load(tmp_path / "result.json")
    assert loaded.status == result.status == ("feasible" if "p-" in receiver else "optimal")
    assert np.array_equal(loaded.solution.rates, result.solution.rates)
