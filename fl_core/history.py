"""The record of a run."""

from dataclasses import dataclass, field
from enum import StrEnum

from fl_core.arrays import BoolArray, FloatArray, IntArray
from fl_core.link import Delivery, Uploads


class Ending(StrEnum):
    """Why a run ended."""

    ROUNDS = "rounds"
    ENERGY = "energy"
    LATENCY = "latency"
    STOP_RULE = "stop-rule"
    DIVERGED = "diverged"
    OVERLOADED = "overloaded"
    LINK_FAILURE = "link-failure"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, eq=False, slots=True)
class Round:
    """One round that was paid for and applied."""

    uploads: Uploads
    """What the link was asked to carry, with the computation costs and the budgets left before it."""
    delivery: Delivery
    """What the link answered."""
    steps: IntArray
    """Each user's local steps."""
    width: int | None
    """Bits per entry, if the codec is `Uniform`."""
    loss_before: float
    loss: float
    """The training objective after the round's update."""
    accuracy: float
    """The share of held-out samples classified correctly after the round's update."""

    @property
    def bits(self) -> IntArray:
        """Eight times the length of each user's message."""
        return self.uploads.bits

    @property
    def powers(self) -> FloatArray:
        """Each user's transmit power in watts."""
        return self.delivery.powers

    @property
    def delivered(self) -> BoolArray:
        """Whose message reached the server."""
        return self.delivery.delivered

    @property
    def energy(self) -> float:
        """Joules over all users, computation included."""
        return round_energy(self.uploads, self.delivery)

    @property
    def latency(self) -> float:
        """Seconds, computation included."""
        return float(self.delivery.latency)


def round_energy(uploads: Uploads, delivery: Delivery) -> float:
    return float(delivery.energy.sum() + uploads.compute_energy.sum())


@dataclass(frozen=True, eq=False)
class Run:
    """The outcome of `train`."""

    weights: FloatArray = field(repr=False)
    """The last model; the one of least loss if the stop rule or divergence ended the run."""
    loss: float
    """The training objective of `weights`."""
    accuracy: float
    """The held-out accuracy of `weights`."""
    initial_loss: float
    energy: float
    """Joules spent in all rounds."""
    latency: float
    """Seconds spent in all rounds."""
    stopped_by: Ending
    message: str
    """Why the run ended, as a sentence."""
    history: list[Round] = field(repr=False)

    @property
    def rounds(self) -> int:
        """The rounds run, even if an earlier model was returned."""
        return len(self.history)

    @property
    def bits(self) -> int:
        """The payload bits of all users in all rounds."""
        return sum(int(past.bits.sum()) for past in self.history)

    def rows(self) -> list[dict[str, float | None]]:
        """The history as a flat table, with a ``bits_j`` and a ``power_j`` column for user j."""
        return [
            {
                "round": number,
                **{name: getattr(past, name) for name in ["loss", "accuracy", "energy", "latency", "width"]},
                "delivered": int(past.delivered.sum()),
                **{f"bits_{user}": bits for user, bits in enumerate(past.bits.tolist())},
                **{f"power_{user}": power for user, power in enumerate(past.powers.tolist())},
            }
            for number, past in enumerate(self.history, start=1)
        ]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `train`. It still ends a sweep of many runs, and `run` holds the rounds so far."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.message)
        self.run = run
