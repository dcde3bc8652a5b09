"""The server's side of FedAvg when the users are Flower's clients."""

import math
from logging import WARNING
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from flwr.common import log

from fl_core import Codec, Float32, ServerStep
from fl_core.arrays import BoolArray, FloatArray, IntArray
from fl_core.bit_policy import Demand, Planner
from fl_core.schemes.base import Learner, Offer, Score, Turn
from fl_core.schemes.fedavg import Aggregator
from powerctl.flower.wire import WEIGHT, ArrayOrder, flatten

_SENT = ("payload", "statistics", "unchanged")


class RemoteFederation(Learner):
    """Offers the replies that the strategy has collected, and decodes those that the link delivers."""

    def __init__(
        self, model: ArrayRecord, order: ArrayOrder, users: int, codec: Codec, server: ServerStep | None
    ) -> None:
        self.order, self.codec = order, codec
        self.weights = flatten(model, [*order.trained, *order.statistics])
        self.edges = np.cumsum([0, *(math.prod(model[name].shape) for name in order.trained)])
        self.size = int(self.edges[-1])
        self.aggregator = Aggregator(server, len(self.weights) - self.size)
        self.examples, self.flatness = np.zeros(users), np.full(users, np.nan)
        self.last_heard: IntArray = np.zeros(users, dtype=np.int64)
        self.held: dict[int, FloatArray] = {}
        self.number = 0
        self.asked: BoolArray = np.zeros(users, dtype=bool)
        self.demand: Demand | None = None
        self.replies: dict[int, Any] = {}
        """Each user's reply in this round. After `apply`, only those that went into the model are left."""

    def plan(self, turn: Turn, planner: Planner) -> list[int]:
        """Each user's allowance. A user that hasn't answered yet is taken to hold the mean amount of data."""
        known = self.examples > 0
        sizes = np.where(known, self.examples, self.examples[known].mean() if known.any() else 1.0)
        draft = self._offer(self.asked * (32 * self.aggregator.statistics))
        self.demand = Demand(
            self.size, sizes / sizes.sum(), self.asked, turn.uploads(draft), self.flatness.copy()
        )
        return [int(bits) for bits in planner.allowances(self.demand)]

    def offer(self, turn: Turn) -> Offer:
        self.number = turn.number
        bits = np.zeros(len(self.asked), dtype=np.int64)
        for user, reply in self.replies.items():
            bits[user] = 8 * sum(len(reply["upload"][part]) for part in _SENT)
            self.examples[user] = reply["metrics"][WEIGHT]
            self.flatness[user] = reply["upload"].get("flatness", np.nan)
        return self._offer(bits)

    def _offer(self, bits: IntArray) -> Offer:
        down = (self.asked | (bits > 0)) * (32 * len(self.weights))
        return Offer(bits, np.zeros_like(bits), down, broadcast=True, demand=self.demand)

    def apply(self, heard: BoolArray) -> None:
        updates, statistics = {}, []
        for user, reply in self.replies.items():
            try:
                if heard[user]:
                    updates[user], measured = self._decode(user, reply)
                    statistics.append(measured)
            except ValueError as error:  # It was on the air all the same, so it stays charged.
                log(WARNING, "Leaving out user %d: %s", user, error)
        self.replies = {user: self.replies[user] for user in updates}
        if updates:
            self.last_heard[list(updates)] = self.number
            self.weights, _ = self.aggregator.merge(
                self.weights, updates, statistics, self.examples[list(updates)]
            )

    def _decode(self, user: int, reply: RecordDict) -> tuple[FloatArray, FloatArray]:
        upload: Any = reply["upload"]
        count = self.aggregator.statistics
        statistics = Float32().decode(upload["statistics"], count) if count else np.empty(0)
        update = self.codec.decode(upload["payload"], self.size)
        unchanged = np.frombuffer(upload["unchanged"], dtype="<u2").tolist()
        if max(unchanged, default=0) >= len(self.order.trained):
            raise ValueError("the message is corrupt: it names an array that the model doesn't have")
        if upload["innovation"]:
            # A client that has lost its memory, as after a restart, encodes against zero.
            self.held[user] = self.held.get(user, 0.0) + update if upload["remembers"] else update
            update = self.held[user].copy()
        for index in unchanged:
            update[self.edges[index] : self.edges[index + 1]] = 0
        return update, statistics

    def measure(self, weights: FloatArray) -> Score:
        # Flower measures the model in its own evaluation rounds.
        return Score(math.nan, math.nan)
