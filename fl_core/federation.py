"""The users and the server of one run, and the steps of a round between them."""

from dataclasses import dataclass, replace

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.bit_policy import Prices
from fl_core.budget import Computation
from fl_core.codecs import Codec
from fl_core.codecs.base import LARGEST
from fl_core.coding import Coder
from fl_core.link import Channel, Delivery, Uploads
from fl_core.stopping import FirstArrivals
from fl_core.tasks.optimizers import User


class Diverged(ArithmeticError):
    """Training has blown up."""


@dataclass(eq=False)
class Federation:
    """Holds a round's payloads from `compute` through `encode` to `aggregate`."""

    users: list[User]
    shares: FloatArray
    coder: Coder
    channel: Channel
    computation: Computation | None
    participation: FirstArrivals | None

    def __post_init__(self) -> None:
        self.payloads: dict[int, FloatArray] = {}
        self.messages: dict[int, bytes] = {}
        self.steps: IntArray = np.zeros(len(self.users), dtype=np.int64)
        self.batches: IntArray = np.array([user.batch for user in self.users])
        self.rounds_left_out = np.zeros(len(self.users), dtype=np.int64)
        self.last_square = 0.0

    def compute(self, weights: FloatArray, energy_left: float, latency_left: float) -> Uploads:
        """Train the users that the channel chooses. The uploads have no bits until they are encoded."""
        chosen = self.channel.choose()
        self.payloads, self.steps = {}, np.zeros_like(self.steps)
        for index, user in enumerate(self.users):
            if chosen is None or chosen[index]:
                self.payloads[index] = self.coder.payload(index, user.update(weights))
                self.steps[index] = user.steps
                if not np.abs(self.payloads[index]).max() <= LARGEST:
                    raise Diverged(f"user {index}'s update overflowed")
        uploads = replace(
            Uploads.of(np.zeros_like(self.steps)), energy_left=energy_left, latency_left=latency_left
        )
        if self.computation:
            seconds, joules = self.computation.cost(self.steps * self.batches)
            uploads = replace(uploads, compute_time=seconds, compute_energy=joules)
        if self.participation:
            overdue = self.rounds_left_out >= self.participation.patience
            uploads = replace(uploads, quorum=self.participation.count, required=overdue)
        return uploads

    def encode(self, uploads: Uploads, codec: Codec) -> Uploads:
        self.messages = {
            user: self.coder.encode(user, vector, codec) for user, vector in self.payloads.items()
        }
        bits = [8 * len(self.messages.get(user, b"")) for user in range(len(self.users))]
        return replace(uploads, bits=np.array(bits))

    def aggregate(self, delivery: Delivery, codec: Codec) -> FloatArray:
        """The mean update, by shard size, of the users who got through or chose to stay silent."""
        heard = [user for user, message in self.messages.items() if delivery.delivered[user] or not message]
        change = np.zeros(self.coder.size)
        for user, share in zip(heard, self.shares[heard] / self.shares[heard].sum(), strict=True):
            change += share * self.coder.receive(user, self.payloads[user], self.messages[user], codec)
        self.coder.moved(change)
        self.last_square = float(change @ change)
        self.rounds_left_out += 1
        self.rounds_left_out[heard] = 0
        return change

    def distortion(self) -> float:
        """The variance that a one-bit grid would add to the mean update, over that update's square."""
        shares = self.shares[list(self.payloads)]
        shares /= shares.sum()
        peaks = np.array([np.abs(vector).max() for vector in self.payloads.values()])
        # Before anything is decoded, the users' updates are taken to agree. Taking them as orthogonal
        # overstates the distortion up to users-fold, and a plan would forecast that for every round.
        square = self.last_square or (shares @ [np.linalg.norm(v) for v in self.payloads.values()]) ** 2
        return float(self.coder.size * np.sum((shares * peaks) ** 2) / (3 * square)) if square else 0.0

    def prices(self, uploads: Uploads, width: int) -> Prices:
        """The cost of this round on the uniform grid, from the channel's quote at about this width."""
        # A round for which the channel chose nobody is priced as if everyone sent.
        sending = (self.steps > 0) | (not self.payloads)
        senders, size = int(sending.sum()), self.coder.size
        per_bit = self.channel.energy_per_bit(replace(uploads, bits=sending * (width * size + 32)))
        per_round = per_bit * senders * 32 + float(uploads.compute_energy.sum())
        return Prices(per_bit * senders * size, per_round)
