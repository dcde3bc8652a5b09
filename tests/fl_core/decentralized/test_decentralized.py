import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, Ridge

from fl_core.decentralized import GADMM, AnalogADMM, GradientDescent, Layout, ServerADMM, run
from fl_core.decentralized.method import received

LADDER = [(i, j) for i, j in itertools.combinations(range(10), 2) if j - i in (1, 3)]


def synthetic(workers=10, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=6)
    return [(X, X @ truth + rng.normal(size=20)) for X in rng.normal(size=(workers, 20, 6))]


def diabetes():
    X, y = load_diabetes(return_X_y=True)
    return list(zip(np.array_split(X, 10), np.array_split(y, 10), strict=True))


def pooled(shards):
    return [np.concatenate(parts) for parts in zip(*shards, strict=True)]


def worst_error(trace, expected):
    return np.linalg.norm(trace.models - expected, axis=1).max() / np.linalg.norm(expected)


VARIANTS = {
    "GADMM": GADMM,
    "D-GADMM": lambda rho: GADMM(rho, rewire_every=10),
    "Q-GADMM": lambda rho: GADMM(rho, bits=2),
    "C-GGADMM": lambda rho: GADMM(rho / 2, censor=(1, 0.8), graph=LADDER),
    "CQ-GGADMM": lambda rho: GADMM(rho / 2, bits=2, censor=(1, 0.8), graph=LADDER),
    "all options": lambda rho: GADMM(rho / 2, bits=2, rewire_every=7, censor=(1, 0.8), graph=LADDER),
    "server": ServerADMM,
    "noiseless analog": lambda rho: AnalogADMM(rho, math.inf, 10),
}
BASELINES = {"descent": lambda rho: GradientDescent(), "QGD": lambda rho: GradientDescent(bits=2)}
EVERY_METHOD = pytest.mark.parametrize("method", (VARIANTS | BASELINES).values(), ids=VARIANTS | BASELINES)
DATA = pytest.mark.parametrize(
    ("shards", "rho"), [(synthetic(), 20), (diabetes(), 0.05)], ids=["synthetic", "diabetes"]
)


@DATA
@pytest.mark.parametrize("method", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_reaches_the_centralized_solution(shards, rho, method):
    trace = run(shards, method(rho), 3000, tolerance=1e-6)
    error = worst_error(trace, np.linalg.lstsq(*pooled(shards))[0])
    assert error <= 1e-6
    assert trace.errors[-1] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("bits", [None, 2])
def test_on_diabetes_a_threshold_that_bites_still_reaches_the_solution(bits):
    trace = run(diabetes(), GADMM(0.025, bits, censor=(50, 0.985), graph=LADDER), 3000, tolerance=1e-6)
    assert worst_error(trace, np.linalg.lstsq(*pooled(diabetes()))[0]) <= 1e-6
    assert trace.messages < 0.8 * 10 * trace.iterations


@EVERY_METHOD
def test_logistic_loss_reaches_the_fit_of_scikit_learn(method):
    shards = [(X, y > 0) for X, y in synthetic()]
    fit = LogisticRegression(C=1 / 0.5, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    trace = run(shards, method(1.5), 1000, loss="logistic", ridge=0.5, tolerance=1e-7)
    assert worst_error(trace, fit.fit(*pooled(shards)).coef_) <= 1e-6


@EVERY_METHOD
def test_ridge_is_shared_among_uneven_and_empty_shards(method):
    shards = [(X[:count], y[:count]) for count, (X, y) in zip(range(0, 20, 2), synthetic(), strict=True)]
    trace = run(shards, method(10), 1000, ridge=7.0, tolerance=1e-7)
    assert worst_error(trace, Ridge(7.0, fit_intercept=False).fit(*pooled(shards)).coef_) <= 1e-6


def test_labels_may_be_signs_and_need_no_ridge_if_the_classes_overlap():
    shards = [(X, np.sign(y)) for X, y in synthetic()]
    fit = LogisticRegression(C=math.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    trace = run(shards, GADMM(1.5), 1000, loss="logistic", tolerance=1e-7)
    assert worst_error(trace, fit.fit(*pooled(shards)).coef_) <= 1e-6


def test_with_a_repeated_feature_the_error_is_to_the_nearest_optimum():
    shards = [(np.column_stack([X, X[:, 0]]), y) for X, y in synthetic()]
    trace = run(shards, GADMM(20, bits=2), 1000, tolerance=1e-8)
    X, y = pooled(shards)
    assert trace.iterations < 1000
    assert X @ trace.models[3] == pytest.approx(X @ np.linalg.lstsq(X, y)[0], abs=1e-6)


@DATA
def test_two_bits_get_there_on_under_a_third_of_the_bits(shards, rho):
    plain, quantized = (run(shards, GADMM(rho, bits), 3000, tolerance=1e-6) for bits in (None, 2))
    assert quantized.errors[-1] <= 1e-6
    assert quantized.bits < plain.bits / 3


def test_the_analog_error_floor_falls_tenfold_per_20_db():
    floors = [
        np.median(run(synthetic(), AnalogADMM(20, snr_db, 10), 1200, seed).errors[200:])
        for seed, snr_db in enumerate((20, 40, 60))
    ]
    assert np.divide(floors[:-1], floors[1:]) == pytest.approx(10, rel=0.25)


@st.composite
def bipartite_graphs(draw):
    """A random tree, and more links between its even and odd depths."""
    workers = draw(st.integers(2, 8))
    depth, edges = [0], []
    for worker in range(1, workers):
        parent = draw(st.integers(0, worker - 1))
        depth.append(depth[parent] + 1)
        edges.append((worker, parent))
    across = [(i, j) for i, j in itertools.combinations(range(workers), 2) if (depth[i] + depth[j]) % 2]
    return workers, edges + draw(st.lists(st.sampled_from(across)))


@given(
    bipartite_graphs(),
    st.floats(0.1, 100),
    st.none() | st.integers(2, 32),
    st.none() | st.integers(1, 5),
    st.none() | st.tuples(st.floats(0, 2), st.floats(0.1, 0.9)),
    st.integers(1, 25),
)
def test_the_duals_sum_to_zero(graph, rho, bits, rewire_every, censor, iterations):
    workers, edges = graph
    duals = run(synthetic(workers), GADMM(rho, bits, rewire_every, censor, edges), iterations).duals
    assert np.abs(duals.sum(axis=0)).max() <= 1e-11 * np.abs(duals).max()


def test_at_the_optimum_each_dual_cancels_its_workers_gradient():
    shards = synthetic()
    trace = run(shards, GADMM(20, rewire_every=10), 200)
    assert -trace.duals == pytest.approx(np.array([X.T @ (X @ trace.optimum - y) for X, y in shards]))


def test_random_rounding_is_unbiased_and_lands_on_the_grid():
    held, change = np.ones((4000, 4)), np.array([-3.0, 0.2, 1.5, 3.0])
    decoded = received(held + change, held, 2, np.random.default_rng(0)) - held
    assert set(decoded.round(9).ravel()) == {-3, -1, 1, 3}
    assert decoded.mean(axis=0) == pytest.approx(change, abs=0.05)


@pytest.mark.parametrize(
    ("method", "bits", "squared_metres"),
    [
        (GADMM(20), 192, 10**2 + 50**2 + 50**2),
        (GADMM(20, bits=3), 50, 10**2 + 50**2 + 50**2),
        (ServerADMM(20), 192, (70**2 + 40**2 + 110**2) / 9),
        (GradientDescent(bits=2), 44, (70**2 + 40**2 + 110**2) / 9),
    ],
)
def test_bits_and_energy_follow_the_formula(method, bits, squared_metres):
    layout = Layout([[0, 0], [10, 0], [60, 0]], bandwidth=1e4, slot=0.01, noise_density=1e-9)
    trace = run(synthetic(3), method, 5, layout=layout)
    assert (trace.messages, trace.bits) == (15, 15 * bits)
    assert trace.iteration_energy == pytest.approx(
        0.01 * squared_metres * 1e-9 * 1e4 * (2 ** (bits / 100) - 1)
    )


def test_analog_energy_is_at_most_that_of_everyone_at_the_limit():
    layout = Layout([[-10], [10]], noise_density=1e-9)
    trace = run(synthetic(2), AnalogADMM(20, snr_db=30), 20, layout=layout)
    loudest = 6 * 10**2 * 1e-9 * 1000
    assert trace.bits == 0
    assert ((loudest < trace.iteration_energy) & (trace.iteration_energy <= 2 * loudest)).all()


def test_a_hand_over_is_charged_in_full_precision():
    trace = run(synthetic(), GADMM(20, bits=2, rewire_every=4), 9)
    handovers = trace.iteration_messages - 10
    assert np.flatnonzero(handovers).tolist() == [4, 8]
    assert (trace.iteration_bits == 10 * 44 + handovers * 192).all()


def test_rewiring_saves_iterations_and_censoring_saves_messages():
    def reach(**options):
        return run(synthetic(), GADMM(10, **options), 1000, tolerance=1e-6)

    assert reach(rewire_every=10).iterations < reach().iterations / 2
    assert reach(censor=(1, 0.8), graph=LADDER).messages < reach(graph=LADDER).messages


def test_a_silent_worker_costs_nothing():
    trace = run(synthetic(), GADMM(20, censor=(1e9, 0.9)), 5)
    assert (trace.messages, trace.bits, trace.energy) == (0, 0, 0)


@EVERY_METHOD
def test_all_zero_targets_leave_the_models_at_zero(method):
    assert not run([(X, 0 * y) for X, y in synthetic()], method(20), 3).models.any()


def test_the_seed_decides_the_run():
    first, again, other = (run(synthetic(), GADMM(20, 2, 3), 10, seed).models for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"graph": [(0, 1), (2, 3)]}, "disconnected: no path joins workers 0 and 2"),
        ({"graph": [(0, 1), (1, 2)]}, "disconnected: no path joins workers 0 and 3"),
        ({"graph": []}, "disconnected"),
        ({"graph": [(0, 1), (1, 2), (2, 0), (2, 3)]}, r"not bipartite: the link \(1, 2\)"),
        ({"graph": [(0, 4)]}, "names worker 4"),
        ({"graph": [(1, 1)]}, "two different workers"),
        ({"graph": [(-1, 1)]}, "counted from 0"),
        ({"graph": np.ones((4, 4), int)}, "pairs of worker indices"),
        ({"bits": 1}, "1-bit grid .* diverges"),
        ({"bits": 2.5}, "bits must be a whole number"),
        ({"rho": math.nan}, "rho"),
        ({"rewire_every": 0}, "rewire_every"),
        ({"censor": (1, 1)}, "shrinks to zero"),
        ({"censor": 0.8}, "scale, decay"),
    ],
)
def test_a_bad_method_is_refused_with_the_reason(options, reason):
    with pytest.raises(ValueError, match=reason):
        run(synthetic(4), GADMM(**{"rho": 1} | options), 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"shards": synthetic(1)}, "at least two workers"),
        ({"shards": [*synthetic(2), (np.ones((3, 5)), np.ones(3))]}, "shard 2 has 5 features"),
        ({"shards": [(np.ones((3, 5)), np.ones(5))] * 2}, r"\(3, 5\) and \(5,\)"),
        ({"shards": [(np.ones((1, 1)), [math.nan])] * 2}, "shard 0 holds NaN"),
        ({"shards": [np.ones((3, 5))] * 2}, "must be a pair"),
        ({"shards": [(np.ones((1, 10_000)), [1])] * 2}, "too many"),
        ({"loss": "hinge"}, "'least-squares' or 'logistic'"),
        ({"loss": "logistic"}, "labels 0 and 1"),
        ({"loss": "logistic", "shards": [(X, X[:, 0] > 0) for X, _ in synthetic()]}, "pass ridge > 0"),
        ({"ridge": -1}, "ridge"),
        ({"iterations": 0}, "iterations"),
        ({"layout": Layout.scatter(3)}, "3 positions for 10 shards"),
        ({"layout": Layout(np.eye(10), bandwidth=100)}, "raise the slot or the bandwidth"),
        ({"method": GradientDescent(step=1.0)}, "diverged"),
    ],
)
def test_a_bad_run_is_refused_with_the_reason(options, reason):
    with pytest.raises(ValueError, match=reason):
        run(**{"shards": synthetic(), "method": GADMM(1), "iterations": 100} | options)
