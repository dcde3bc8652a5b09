import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import fl_core as fl
from fl_core.schemes import messages
from fl_core.schemes.split import MODES
from powerctl.studies.split import synchronous_sgd
from tests.fl_core.schemes.runs import SEEDS, Losing, mean_accuracy

MODEL = fl.MLP((6, 9, 5))
SHARDS = list(np.arange(120).reshape(4, 30))


def weights_after(data, scheme, steps, **options):
    rounds = steps * (1 + scheme.keeps_labels)
    # No round fits in a picosecond, which leaves the initial model.
    budget = fl.Budget(rounds=rounds) if steps else fl.Budget(latency=1e-12)
    return fl.train(data, scheme=scheme, model=MODEL, budget=budget, **{"link": Losing({})} | options).weights


@pytest.mark.parametrize("kind", [fl.SplitLearning, fl.Tripartite])
def test_the_parts_gradients_are_the_unsplit_models(digits, kind):
    start, stepped = (weights_after(digits, kind(learning_rate=1), n, split=SHARDS[:1])[0] for n in (0, 1))
    gradient = MODEL.gradient(start, digits.features[:30], digits.labels[:30])
    assert all(layer.any() for layer in MODEL.layers(digits).matrices(gradient))
    assert start - stepped == pytest.approx(gradient, abs=1e-7)


@pytest.mark.parametrize("kind", [fl.SplitLearning, fl.Tripartite])
@pytest.mark.parametrize(("wire", "tolerance"), [("<f4", 1e-5), ("<f8", 1e-14)])
def test_syncing_every_step_is_gradient_descent_on_the_pooled_data(
    digits, monkeypatch, kind, wire, tolerance
):
    monkeypatch.setattr(messages, "NUMBER", np.dtype(wire))
    scheme = kind(learning_rate=0.2, sync=1)
    weights = weights_after(digits, scheme, 0, split=SHARDS)[0]
    for _ in range(20):
        weights = weights - 0.2 * MODEL.gradient(weights, digits.features[:120], digits.labels[:120])
    error = np.abs(weights_after(digits, scheme, 20, split=SHARDS) - weights).max()
    assert error < tolerance
    assert (error > 1e-12) == (wire == "<f4")  # the server works on what the bytes hold


def test_with_one_user_all_modes_agree(digits):
    stacked, *others = (weights_after(digits, fl.SplitLearning(mode), 25, users=1) for mode in MODES)
    assert all(np.array_equal(stacked, other) for other in others)
    assert weights_after(digits, fl.Tripartite(learning_rate=0.2), 25, users=1) == pytest.approx(
        stacked, abs=1e-5
    )


@pytest.mark.parametrize("inner", [(7,), (100, 50)])
def test_the_bits_do_not_depend_on_the_servers_inner_layers(digits, inner):
    def bits(scheme):
        run = fl.train(digits, scheme=scheme, model=fl.MLP((6, *inner, 5)), budget=fl.Budget(rounds=5))
        return [(past.bits[0], past.down_bits[0]) for past in run.history]

    cut, labels, first = 32 * 32 * 6, 16 * 32, 32 * 65 * 6
    plain, synced, fetched = (cut + labels, cut), (cut + labels + first, cut), (cut + labels, cut + first)
    assert bits(fl.SplitLearning(sync=3)) == [plain, plain, synced, fetched, plain]
    end, own = 32 * 32 * 5, first + 32 * 6 * 10
    expected = [(cut, end), (end, cut), (cut, end), (end + own, cut), (cut, end + own)]
    assert bits(fl.Tripartite(sync=2)) == expected


def test_sequential_users_take_turns_and_hand_the_layer_on(digits):
    seen = []
    scheme = fl.SplitLearning("sequential", sync=2)
    run = fl.train(digits, scheme=scheme, users=3, budget=fl.Budget(rounds=7), on_round=seen.append)
    assert [np.flatnonzero(past.bits).tolist() for past in run.history] == [[0], [0], [1], [1], [2], [2], [0]]
    assert [len(np.unique(past.weights, axis=0)) for past in seen] == [2, 1, 2, 1, 2, 1, 2]


def test_averaging_broadcasts_one_gradient(digits):
    options = {"downlink": 1e6, "budget": fl.Budget(rounds=1), "split": [np.arange(5), np.arange(5, 99)]}
    assert fl.train(digits, scheme=fl.SplitLearning("average"), **options).latency == 32 * 32 * 32 / 1e6
    assert fl.train(digits, scheme=fl.SplitLearning("stack"), **options).latency == 32 * 32 * (5 + 32) / 1e6


@pytest.mark.parametrize(
    ("scheme", "lost"), [(fl.SplitLearning(), 1), (fl.Tripartite(), 1), (fl.Tripartite(), 2)]
)
def test_a_lost_upload_drops_its_user_from_the_step(digits, scheme, lost):
    lossy = weights_after(digits, scheme, 1, split=SHARDS, link=Losing({lost: [3]}))
    assert np.array_equal(lossy[:3], weights_after(digits, scheme, 1, split=SHARDS[:3]))
    assert np.array_equal(lossy[3, :390], weights_after(digits, scheme, 0, split=SHARDS)[3, :390])


@pytest.mark.parametrize("scheme", [fl.SplitLearning(), fl.Tripartite()])
def test_a_regression_can_be_split(scheme):
    data = fl.Dataset.holding_out(*load_diabetes(return_X_y=True), task="regression")
    run = fl.train(data, scheme=scheme, model=fl.MLP((16, 16)))
    errors = fl.MLP((16, 16)).scores(run.weights[0], data.test_features).ravel() - data.test_labels.ravel()
    assert run.accuracy == pytest.approx(1 - np.mean(errors**2) / data.test_labels.var())
    assert run.accuracy > 0.3


def test_the_modes_reach_their_accuracies(digits):
    def accuracy(mode, split):
        return mean_accuracy(digits, fl.SplitLearning(mode), split=split)

    assert accuracy("stack", "iid") >= 94
    assert accuracy("stack", "sorted") >= max(88, accuracy("sequential", "sorted") + 20)
    assert accuracy("average", "iid") >= 75


def test_tripartite_learning_needs_a_fifth_of_synchronous_sgds_bits(digits):
    def bits_to_90(run):
        reached = next(past.number for past in run.history if past.accuracy >= 0.9)
        return sum(past.bits.sum() for past in run.history[:reached])

    runs = [fl.train(digits, scheme=fl.Tripartite(), seed=seed) for seed in SEEDS]
    baselines = [synchronous_sgd(digits, steps=150, seed=seed) for seed in SEEDS]
    assert np.mean([run.accuracy for run in runs]) >= 0.93
    assert sum(map(bits_to_90, runs)) <= sum(map(bits_to_90, baselines)) / 5


class Penalized(fl.MLP):
    def gradient(self, weights, features, labels):
        return super().gradient(weights, features, labels) + weights


@pytest.mark.parametrize(
    ("scheme", "model"),
    [(fl.SplitLearning(), fl.Logistic()), (fl.SplitLearning(), Penalized()), (fl.Tripartite(), fl.MLP(32))],
)
def test_a_model_that_cannot_be_split_is_refused(digits, scheme, model):
    with pytest.raises(ValueError, match=r"can't split this .* such as MLP"):
        fl.train(digits, scheme=scheme, model=model)


def test_a_run_that_blows_up_ends_as_diverged(digits):
    run = fl.train(digits, scheme=fl.SplitLearning(learning_rate=1e9))
    assert run.stopped_by == "diverged"
    assert np.isfinite(run.weights).all()
