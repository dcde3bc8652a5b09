"""A Flower strategy that pays for every round's bytes in joules and seconds. Needs the ``flower`` extra."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass, replace
from logging import INFO, WARNING
from typing import Any

import numpy as np

try:
    from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.common import log
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import FedAvg, Result
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. Install Flower with: pip install "fl-powerctl[flower]"') from error

from fl_core import Budget, Codec, Ending, LinkError, Round, Uploads
from fl_core.arrays import FloatArray
from fl_core.checks import check_count
from fl_core.ledger import Checkpoint, Ledger
from powerctl.links import CellFreeLink

__all__ = ["BudgetedFedAvg", "encoded_reply"]

_VERSION = 1
_WEIGHT = "num-examples"
# Flower measures the model in its own evaluation rounds, so the ledger's record of it stays empty.
_UNMEASURED = Checkpoint(np.empty(0), math.nan, math.nan)


def encoded_reply(
    message: Message,
    trained: ArrayRecord,
    codec: Codec,
    *,
    user: int,
    examples: int,
    metrics: Mapping[str, float] | None = None,
) -> Message:
    """A client's answer to a training `message`: the change from its model to `trained`, as codec bytes.

    `user` is the client's index on the uplink, and `examples` is its weight in the average. Only arrays of
    floats are sent, so integer buffers keep the server's values.
    """
    check_count("user", user, least=0)
    check_count("examples", examples)
    (sent,) = message.content.array_records.values()
    changes = []
    for name, before in _float_arrays(sent).items():
        if name not in trained or tuple(trained[name].shape) != before.shape:
            raise ValueError(
                f"trained needs an array {name!r} of shape {before.shape}, as in the server's model"
            )
        changes.append(np.subtract(trained[name].numpy(), before, dtype=np.float64).ravel())
    payload = codec.encode(np.concatenate(changes))
    upload = ConfigRecord(
        {"version": _VERSION, "codec": _describe(codec), "user": int(user), "payload": payload}
    )
    measured = MetricRecord({name: float(value) for name, value in (metrics or {}).items()})
    measured[_WEIGHT] = int(examples)
    return Message(RecordDict({"upload": upload, "metrics": measured}), reply_to=message)


class BudgetedFedAvg(FedAvg):
    """Federated averaging of encoded updates, until a `budget` is spent.

    Clients answer with `encoded_reply` and the same `codec`. Their payload sizes set each round's power
    problem on `link`. A round that the remaining budget can't pay for is neither applied nor charged.
    Further options go to Flower's ``FedAvg``, and by default it waits for one node per user.

    After `start`, `stopped_by` and `message` say why the run ended.
    """

    def __init__(
        self, link: CellFreeLink, codec: Codec, budget: Budget | None = None, **options: Any
    ) -> None:
        if not isinstance(link, CellFreeLink):
            raise ValueError(f"link must be a CellFreeLink(uplink), not a {type(link).__name__}")
        defaults = {"min_available_nodes": link.uplink.users, "min_train_nodes": 1, "min_evaluate_nodes": 1}
        options = defaults | options
        super().__init__(**options)
        self.link, self.codec, self.budget = link, codec, budget or Budget()
        self._reset(self.budget)

    def _reset(self, budget: Budget) -> None:
        self._ledger, self._model = Ledger(budget, _UNMEASURED), ArrayRecord()
        self.stopped_by: Ending | None = None
        self.message = ""

    @property
    def history(self) -> list[Round]:
        """The rounds that were paid for, with NaN for loss and accuracy. ``link.problems`` replays them."""
        return self._ledger.history

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int | None = None,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run as Flower's ``start`` does, until the budget ends it. `num_rounds` replaces its round limit."""
        if not _float_arrays(initial_arrays):
            raise ValueError("initial_arrays holds no array of floats to train")
        self._reset(self.budget if num_rounds is None else replace(self.budget, rounds=num_rounds))
        result = Result(arrays=initial_arrays)
        # Flower's own loop can't be left early.
        while True:
            done = len(self.history)
            if evaluate_fn and (metrics := evaluate_fn(done, result.arrays)) is not None:
                result.evaluate_metrics_serverapp[done] = metrics
            if self.stopped_by:
                return result
            asked = self.configure_train(done + 1, result.arrays, train_config or ConfigRecord(), grid)
            arrays, metrics = self.aggregate_train(done + 1, grid.send_and_receive(asked, timeout=timeout))
            if arrays is None or metrics is None:
                return result
            result.arrays, result.train_metrics_clientapp[done + 1] = arrays, metrics
            asked = self.configure_evaluate(done + 1, arrays, evaluate_config or ConfigRecord(), grid)
            metrics = self.aggregate_evaluate(done + 1, grid.send_and_receive(asked, timeout=timeout))
            if metrics is not None:
                result.evaluate_metrics_clientapp[done + 1] = metrics

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Send the model out, unless the run has ended."""
        self._model = arrays
        return [] if self.stopped_by else super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Price the round and, if the budget allows, apply the mean of the decoded updates."""
        if self.stopped_by:
            return None, None
        ledger, contents = self._ledger, self._by_user(replies)
        payloads: dict[int, Any] = {user: content["upload"]["payload"] for user, content in contents.items()}
        bits = np.array([8 * len(payloads.get(user, b"")) for user in range(self.link.uplink.users)])
        uploads = replace(Uploads.of(bits), energy_left=ledger.energy_left, latency_left=ledger.latency_left)
        try:
            delivery = self.link.send(uploads)
        except LinkError as error:
            return self._stop(Ending.LINK_FAILURE, error)
        latest = Round(uploads, delivery, np.zeros_like(bits), None, math.nan, math.nan, math.nan)
        if ending := ledger.exceeded(latest.energy, latest.latency):
            return self._stop(ending)

        model = _float_arrays(self._model)
        total, examples = np.zeros(sum(array.size for array in model.values())), 0
        for user, payload in payloads.items():
            weight: Any = contents[user]["metrics"][_WEIGHT]
            try:
                total += weight * self.codec.decode(payload, total.size)
                examples += weight
            except ValueError as error:  # It was on the air all the same, so it stays charged.
                log(WARNING, "Leaving out user %d: %s", user, error)
                del contents[user]
        if not examples:
            return self._stop(Ending.LINK_FAILURE, "no client sent an update that could be decoded")

        ledger.record(latest, _UNMEASURED)
        metrics = self.train_metrics_aggr_fn(list(contents.values()), _WEIGHT)
        metrics.update(
            {
                "bits": int(bits.sum()),
                "powers": latest.powers.tolist(),
                "energy": float(latest.energy),
                "latency": float(latest.latency),
                "total-energy": float(ledger.energy),
                "total-latency": float(ledger.latency),
            }
        )
        if ending := ledger.exhausted():
            self._stop(ending)
        return _moved(self._model, total / examples), metrics

    def _by_user(self, replies: Iterable[Message]) -> dict[int, RecordDict]:
        """The replies that aren't errors, in the users' order so that sums don't depend on who came first."""
        contents: dict[int, RecordDict] = {}
        for reply in self._check_and_log_replies(replies, is_train=True, validate=False)[0]:
            node = f"node {reply.metadata.src_node_id}"
            upload: Any = reply.content.config_records.get("upload", {})
            if upload.get("version") != _VERSION:
                raise ValueError(
                    f"{node} must answer with encoded_reply, from the same release of fl-powerctl"
                )
            if upload["codec"] != _describe(self.codec):
                raise ValueError(f"{node} encodes with {upload['codec']}, but the server has {self.codec}")
            user, users = upload["user"], self.link.uplink.users
            if user in contents or not 0 <= user < users:
                raise ValueError(
                    f"{node} claims user {user}, but each node needs its own, from 0 to {users - 1}"
                )
            contents[user] = reply.content
        return dict(sorted(contents.items()))

    def _stop(self, ending: Ending, cause: object = None) -> tuple[None, None]:
        self.stopped_by, self.message = ending, self._ledger.close(ending, cause).message
        log(INFO, "%s", self.message)
        return None, None


def _describe(codec: Codec) -> str:
    # The repr of a class that isn't a dataclass may hold an address, which differs between processes.
    return repr(codec) if is_dataclass(codec) else type(codec).__name__


def _float_arrays(model: ArrayRecord) -> dict[str, FloatArray]:
    """By sorted name, because a record may be reordered on its way to a client."""
    return {name: array for name in sorted(model) if (array := model[name].numpy()).dtype.kind == "f"}


def _moved(model: ArrayRecord, change: FloatArray) -> ArrayRecord:
    moved = ArrayRecord(dict(model))
    for name, array in _float_arrays(model).items():
        array += change[: array.size].reshape(array.shape)
        moved[name], change = Array(array), change[array.size :]
    return moved
