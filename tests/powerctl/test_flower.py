import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

import powerctl as pc
from fl_core import EMQ, Budget, Float32, MixedResolution, TopQ, Uniform
from powerctl.flower import BudgetedFedAvg, encoded_reply
from powerctl.links import CellFreeLink

UPLINK = pc.CellFree().drop(users=4, seed=0)
LINK = CellFreeLink(UPLINK)
TRUTH = np.random.default_rng(0).normal(size=30)
SHARDS = [np.random.default_rng(user).normal(size=(40 * (user + 1), 30)) for user in range(4)]


@pytest.fixture(autouse=True)
def identity(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


class LocalGrid:
    """Calls a ClientApp in this process. Node ids are in reverse order, and replies are serialized."""

    def __init__(self, app):
        self.app, self.users = app, {900 - user: user for user in range(4)}

    def get_node_ids(self):
        return list(self.users)

    def send_and_receive(self, messages, *, timeout=None):
        for message in messages:
            node = message.metadata.dst_node_id
            reply = self.app(message, Context(1, node, {"partition-id": self.users[node]}, RecordDict(), {}))
            if reply.has_content():
                reply.content = recorddict_from_proto(recorddict_to_proto(reply.content))
            yield reply


def initial():
    return ArrayRecord({"weights": Array(np.zeros((5, 6), np.float32)), "bias": Array(np.array(0.0))})


def loss(arrays, features):
    return float(
        np.mean((features @ (arrays["weights"].numpy().ravel() - TRUTH) + arrays["bias"].numpy()) ** 2)
    )


def grid(answer):
    """Clients that take one gradient step, and reply with ``answer(message, trained, user)``."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        user, trained = context.node_config["partition-id"], ArrayRecord(dict(message.content["arrays"]))
        features, weights, bias = SHARDS[user], trained["weights"].numpy(), trained["bias"].numpy()
        errors = features @ (weights.ravel() - TRUTH) + bias
        weights -= 0.5 * (errors @ features / len(errors)).reshape(5, 6)
        trained["weights"], trained["bias"] = Array(weights), Array(np.array(bias - 0.5 * errors.mean()))
        return answer(message, trained, user)

    @app.evaluate()
    def evaluate(message, context):
        features = SHARDS[context.node_config["partition-id"]]
        metrics = MetricRecord(
            {"loss": loss(message.content["arrays"], features), "num-examples": len(features)}
        )
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    return LocalGrid(app)


def encoding(codec):
    def answer(message, trained, user):
        return encoded_reply(
            message, trained, codec, user=user, examples=len(SHARDS[user]), metrics={"id": user}
        )

    return answer


def plainly(message, trained, user):
    metrics = MetricRecord({"num-examples": len(SHARDS[user])})
    return Message(RecordDict({"arrays": trained, "metrics": metrics}), reply_to=message)


def test_without_compression_it_is_flowers_own_fedavg():
    ours = BudgetedFedAvg(LINK, Float32()).start(grid(encoding(Float32())), initial(), num_rounds=3)
    theirs = FedAvg().start(grid(plainly), initial(), num_rounds=3)
    assert list(ours.arrays) == ["weights", "bias"]
    assert ours.arrays["weights"].dtype == "float32"
    assert ours.arrays["weights"].numpy() == pytest.approx(theirs.arrays["weights"].numpy(), abs=1e-5)
    assert ours.evaluate_metrics_clientapp[3]["loss"] == pytest.approx(
        theirs.evaluate_metrics_clientapp[3]["loss"], rel=1e-4
    )
    assert ours.train_metrics_clientapp[3]["id"] == pytest.approx(2)


@pytest.mark.parametrize("codec", [Uniform(4), EMQ(), TopQ(0.3), MixedResolution(4, 0.3)], ids=repr)
def test_it_learns_from_real_payloads_and_is_charged_for_their_bytes(codec):
    sizes = np.zeros((15, 4))

    def answer(message, trained, user):
        reply = encoding(codec)(message, trained, user)
        assert not reply.content.array_records
        sizes[message.content["config"]["server-round"] - 1, user] = 8 * len(
            reply.content["upload"]["payload"]
        )
        return reply

    result = BudgetedFedAvg(LINK, codec, Budget(rounds=15)).start(grid(answer), initial())
    assert loss(result.arrays, SHARDS[3]) < loss(initial(), SHARDS[3]) / 100
    for bits, metrics in zip(sizes, result.train_metrics_clientapp.values(), strict=True):
        airtime = bits / UPLINK.rates(metrics["powers"])
        assert metrics["bits"] == bits.sum()
        assert metrics["energy"] == pytest.approx(airtime @ metrics["powers"], rel=1e-9, abs=0)
        assert metrics["latency"] == pytest.approx(pc.solve(pc.MinMaxLatency(UPLINK, bits)).objective)


@pytest.mark.parametrize(("limit", "rounds"), [("energy", 4), ("latency", 4), ("energy", 0)])
def test_a_round_that_the_budget_cannot_pay_for_is_neither_applied_nor_charged(limit, rounds):
    fastest = pc.solve(pc.MinMaxLatency(UPLINK, 32 * 31)).solution
    cost = {"energy": fastest.energy.sum(), "latency": fastest.latency.max()}[limit]
    strategy = BudgetedFedAvg(LINK, Float32(), Budget(**{limit: (rounds + 0.5) * cost}))
    for _ in range(2):  # a second run starts with a full budget
        result = strategy.start(
            grid(encoding(Float32())),
            initial(),
            evaluate_fn=lambda _, arrays: MetricRecord({"loss": loss(arrays, SHARDS[0])}),
        )
        assert (strategy.stopped_by, len(result.train_metrics_clientapp)) == (limit, rounds)
        assert list(result.evaluate_metrics_serverapp) == list(range(rounds + 1))
        assert result.evaluate_metrics_serverapp[rounds]["loss"] == loss(result.arrays, SHARDS[0])
        assert sum(getattr(past, limit) for past in strategy.history) == pytest.approx(rounds * cost)


def test_with_both_budgets_it_runs_as_many_rounds_as_max_rounds_promises():
    budgets = {"energy_budget": 2e-5, "latency_budget": 1e-3}
    promised = pc.solve(pc.MaxRounds(UPLINK, 32 * 31, **budgets)).objective
    strategy = BudgetedFedAvg(LINK, Float32(), Budget(*budgets.values()), fraction_evaluate=0.0)
    metrics = strategy.start(grid(encoding(Float32())), initial()).train_metrics_clientapp
    assert len(metrics) == int(promised) > 3
    assert metrics[len(metrics)]["total-energy"] <= 2e-5
    assert metrics[len(metrics)]["total-latency"] <= 1e-3
    assert {type(problem) for problem in LINK.problems(strategy.history)} == {pc.MaxRounds}


def test_a_failed_client_is_silent_and_a_corrupt_upload_is_charged_but_left_out():
    def answer(message, trained, user):
        if user == 0:
            return Message(Error(0, "out of battery"), reply_to=message)
        reply = encoding(Float32())(message, trained, user)
        if user == 1:
            reply.content["upload"]["payload"] = reply.content["upload"]["payload"][:-1]
        return reply

    strategy = BudgetedFedAvg(LINK, Float32(), fraction_evaluate=0.0)
    metrics = strategy.start(grid(answer), initial(), num_rounds=1).train_metrics_clientapp[1]
    assert strategy.history[0].bits.tolist() == [0, 984, 992, 992]
    assert metrics["powers"][0] == 0
    assert metrics["id"] == pytest.approx((2 * 120 + 3 * 160) / 280)


def test_a_run_in_which_nobody_answers_ends():
    strategy = BudgetedFedAvg(LINK, Float32(), Budget(energy=1.0))
    result = strategy.start(grid(lambda message, *_: Message(Error(0), reply_to=message)), initial())
    assert (strategy.stopped_by, list(result.arrays)) == ("link-failure", ["weights", "bias"])


def test_integer_buffers_are_not_sent():
    model = initial()
    model["batches"] = Array(np.array([7]))
    result = BudgetedFedAvg(LINK, Float32()).start(grid(encoding(Float32())), model, num_rounds=1)
    assert result.arrays["batches"].numpy().tolist() == [7]
    assert result.train_metrics_clientapp[1]["bits"] == 4 * 32 * 31


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (plainly, "must answer with encoded_reply"),
        (encoding(Uniform(5)), r"encodes with Uniform\(bits=5\)"),
        (lambda message, trained, _: encoding(Uniform(4))(message, trained, 0), "claims user 0"),
        (lambda message, *_: encoding(Uniform(4))(message, ArrayRecord(), 0), "needs an array 'weights'"),
    ],
)
def test_a_misconfigured_client_is_named(answer, reason):
    with pytest.raises(ValueError, match=reason):
        BudgetedFedAvg(LINK, Uniform(4)).start(grid(answer), initial())


def test_without_flower_the_import_gives_the_install_command():
    code = "import sys; sys.modules['flwr'] = None; import powerctl.flower"
    assert (
        "fl-powerctl[flower]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
