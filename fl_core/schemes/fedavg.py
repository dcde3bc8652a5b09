"""Federated averaging: users send the encoded change of the model, and the server broadcasts the new one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fl_core.arrays import BoolArray, FloatArray
from fl_core.bit_policy import Demand, Outlook, Prices
from fl_core.codecs import Codec, Fitted, Float32, Uniform
from fl_core.codecs.base import LARGEST
from fl_core.codecs.fitted import flatness
from fl_core.coding import default_coding
from fl_core.link import Channel, Uploads
from fl_core.schemes.base import Diverged, Learner, Offer, Scheme, Score, Setting, Turn
from fl_core.server import Arrivals, ServerSGD, ServerStep
from fl_core.tasks.optimizers import default_optimizer

# The grid's radius is one float32.
_HEADER_BITS = 32
# Before any round has a width, prices are quoted at this one.
_QUOTED_WIDTH = 4


@dataclass(frozen=True)
class FedAvg(Scheme):
    """The default scheme. Its parts are the `codec`, `coding`, `bits` and `server` arguments of `train`."""

    takes = (*Scheme.takes, "codec", "coding", "bits", "participation", "server")

    def open(self, setting: Setting) -> Learner:
        return _Federation(setting)


class Aggregator:
    """The server's side of FedAvg, for `train` and for Flower. The weights end with `statistics` entries."""

    saved = ("memory",)

    def __init__(self, server: ServerStep | None, statistics: int) -> None:
        self.server, self.statistics = server or ServerSGD(), statistics
        self.memory: dict[str, Any] = {}

    def merge(
        self,
        weights: FloatArray,
        updates: dict[int, FloatArray],
        statistics: list[FloatArray],
        sizes: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """The new weights and the step taken, from the users' updates, statistics and amounts of data."""
        trained, shares = weights[: len(weights) - self.statistics], sizes / sizes.sum()
        received = Arrivals(trained, np.array(list(updates)), list(updates.values()), shares, self.memory)
        change = np.asarray(self.server.step(received), dtype=np.float64)
        if change.shape != trained.shape:
            raise ValueError(
                f"the server step must return a change of shape {trained.shape}, not {change.shape}"
            )
        # Statistics are measurements, so they are only ever averaged: a step could make a variance negative.
        tail = shares @ np.array(statistics) if self.statistics else np.empty(0)
        return np.concatenate([trained + change, tail]), change


def checked_codec(codec: Codec | None, bits: object) -> Codec:
    """The codec of a run with this bit policy."""
    planned = hasattr(bits, "open")
    codec = codec or (Fitted() if planned else Uniform(8) if bits else Float32())
    unsized = isinstance(codec, Fitted) and codec == Fitted()
    if planned and not unsized:
        raise ValueError(f"a plan sets the allowances of the codec Fitted(), but the codec is {codec}")
    if unsized and not planned:
        raise ValueError(
            "Fitted() needs an allowance: give bits per entry, as in Fitted(0.1), or bits=JointPlan()"
        )
    if bits and not planned and not isinstance(codec, Uniform):
        raise ValueError(f"a bit policy sets the width of the Uniform codec, but the codec is {codec}")
    return codec


class _Federation(Learner):
    """Holds a round's payloads and messages from `offer` to `apply`."""

    saved = ("weights", "users", "coder", "aggregator", "planner", "last_square")

    def __init__(self, setting: Setting) -> None:
        self.task, self.shares, self.weights = setting.task, setting.shares, setting.weights
        self.chance_loss = self.task.chance_loss
        self.size = len(self.weights) - self.task.statistics
        self.codec = checked_codec(setting.codec, setting.bits)
        policy: Any = setting.bits
        self.planner = policy.open(setting.link, setting.budget) if hasattr(policy, "open") else None
        self.policy = None if self.planner else policy
        if setting.evaluate_every > 1 and getattr(policy, "reads_losses", False):
            raise ValueError(f"{type(policy).__name__} reads every round's loss, so evaluate_every must be 1")
        optimizer = setting.optimizer or default_optimizer(self.task.model)()
        self.users = self.task.users(setting.shards, optimizer, setting.user_rngs)
        self.coder = (setting.coding or default_coding(self.codec)).open(len(self.users), self.size)
        self.aggregator = Aggregator(setting.server, self.task.statistics)
        self.last_square = 0.0
        self.payloads: dict[int, FloatArray] = {}
        self.codecs: dict[int, Codec] = {}
        self.messages: dict[int, bytes] = {}
        self.statistics: dict[int, bytes] = {}

    def offer(self, turn: Turn) -> Offer:
        draft = self._train(turn.chosen)
        codec, demand = self.codec, None
        if self.policy:
            codec = Uniform(self.policy.width(self._outlook(turn, turn.uploads(draft))))
        self.codecs = dict.fromkeys(self.payloads, codec)
        if self.planner and self.payloads and isinstance(codec, Fitted):
            demand = Demand(self.size, self.shares, turn.chosen, turn.uploads(draft), self.flatness)
            allowances = self.planner.allowances(demand)
            self.codecs = {user: codec.within(int(allowances[user])) for user in self.payloads}
        self.messages, bits = {}, np.zeros_like(draft.bits)
        for user, payload in self.payloads.items():
            message = self.messages[user] = self.coder.encode(user, payload, self.codecs[user])
            bits[user] = 8 * len(message) + draft.bits[user]
        return replace(
            draft, bits=bits, width=codec.bits if isinstance(codec, Uniform) else None, demand=demand
        )

    def _train(self, chosen: BoolArray) -> Offer:
        """Take the local steps. The offer's bits are only those of the statistics so far."""
        self.payloads, self.statistics, self.flatness = {}, {}, np.full(len(chosen), np.nan)
        bits, samples, steps = (np.zeros(len(chosen), dtype=np.int64) for _ in range(3))
        for index in np.flatnonzero(chosen).tolist():
            user = self.users[index]
            update = user.update(self.weights)
            payload = self.payloads[index] = self.coder.payload(index, update)
            if not np.abs(payload).max() <= LARGEST:
                raise Diverged(f"user {index}'s update overflowed")
            if self.planner:
                self.flatness[index] = flatness(update)
            if self.task.statistics:
                if not np.abs(user.statistics).max() <= LARGEST:
                    raise Diverged(f"user {index}'s statistics overflowed")
                self.statistics[index] = Float32().encode(user.statistics)
                bits[index] = 8 * len(self.statistics[index])
            samples[index], steps[index] = user.samples, user.steps
        return Offer(bits, samples, chosen * (32 * len(self.weights)), broadcast=True, steps=steps)

    def apply(self, heard: BoolArray) -> None:
        # Each payload is let go as its update is decoded, so the round holds one vector a user.
        updates = {
            user: self.coder.receive(user, self.payloads.pop(user), self.messages[user], self.codecs[user])
            for user in np.flatnonzero(heard).tolist()
        }
        change = np.zeros(self.size)
        if updates:
            count = self.task.statistics
            statistics = [Float32().decode(self.statistics[user], count) for user in updates if count]
            self.weights, change = self.aggregator.merge(
                self.weights, updates, statistics, self.shares[heard]
            )
        self.coder.moved(change)
        self.last_square = float(change @ change)

    def measure(self, weights: FloatArray) -> Score:
        return Score(*self.task.measure(weights))

    def user_losses(self) -> FloatArray:
        return np.array([user.loss(self.weights) for user in self.users])

    def _outlook(self, turn: Turn, uploads: Uploads) -> Outlook:
        ledger = turn.ledger
        width = ledger.widths[-1] if ledger.widths else _QUOTED_WIDTH
        prices = partial(self._prices, turn.channel, turn.chosen, uploads, width)
        return Outlook(
            ledger.losses, ledger.widths, self._distortion(), ledger.energy_left, ledger.rounds_left, prices
        )

    def _distortion(self) -> float:
        """The variance that a one-bit grid would add to the mean update, over that update's square."""
        shares = self.shares[list(self.payloads)]
        shares /= shares.sum()
        peaks = np.array([np.abs(vector).max() for vector in self.payloads.values()])
        # Before anything is decoded, the users' updates are taken to agree. Taking them as orthogonal
        # overstates the distortion up to users-fold, and a plan would forecast that for every round.
        square = self.last_square or (shares @ [np.linalg.norm(v) for v in self.payloads.values()]) ** 2
        return float(self.size * np.sum((shares * peaks) ** 2) / (3 * square)) if square else 0.0

    def _prices(self, channel: Channel, chosen: BoolArray, uploads: Uploads, width: int) -> Prices:
        """The cost of this round on the uniform grid, from the channel's quote at about this width."""
        # A round for which nobody was chosen is priced as if everyone sent.
        sending = chosen | (not chosen.any())
        senders, fixed = int(sending.sum()), _HEADER_BITS + 32 * self.task.statistics
        per_bit = channel.energy_per_bit(replace(uploads, bits=sending * (width * self.size + fixed)))
        per_round = per_bit * senders * fixed + float(uploads.compute_energy.sum())
        return Prices(per_bit * senders * self.size, per_round)
