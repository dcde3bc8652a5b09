"""The accounts of a run: what is spent, what is left, and the best model so far."""

import math
from typing import NamedTuple

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.budget import Budget
from fl_core.history import Ending, Round, Run
from fl_core.tasks.data import Dataset
from fl_core.tasks.models import Model


class Checkpoint(NamedTuple):
    weights: FloatArray
    loss: float
    accuracy: float

    @classmethod
    def measure(cls, model: Model, data: Dataset, weights: FloatArray) -> "Checkpoint":
        loss = model.loss(weights, data.features, data.labels)
        right = model.scores(weights, data.test_features).argmax(axis=1) == data.test_labels
        return cls(weights, math.inf if math.isnan(loss) else loss, float(np.mean(right)))


class Ledger:
    def __init__(self, budget: Budget, start: Checkpoint) -> None:
        self.budget = budget
        self.latest = self.best = start
        self.energy = self.latency = 0.0
        self.history: list[Round] = []
        self.losses = [start.loss]
        self.widths: list[int] = []

    @property
    def energy_left(self) -> float:
        return (self.budget.energy or math.inf) - self.energy

    @property
    def latency_left(self) -> float:
        return (self.budget.latency or math.inf) - self.latency

    @property
    def rounds_left(self) -> int | None:
        return None if self.budget.rounds is None else self.budget.rounds - len(self.history)

    def exceeded(self, energy: float, latency: float) -> Ending | None:
        """The budget that a round of this cost would overspend, if any."""
        if self.latency + latency > (self.budget.latency or math.inf):
            return Ending.LATENCY
        return Ending.ENERGY if self.energy + energy > (self.budget.energy or math.inf) else None

    def exhausted(self) -> Ending | None:
        """The limit that leaves nothing at all for another round, if any."""
        left = {
            Ending.ROUNDS: self.rounds_left,
            Ending.LATENCY: self.latency_left,
            Ending.ENERGY: self.energy_left,
        }
        return next((limit for limit, amount in left.items() if amount == 0), None)

    def record(self, latest: Round, reached: Checkpoint) -> None:
        self.energy, self.latency = self.energy + latest.energy, self.latency + latest.latency
        self.history.append(latest)
        self.losses.append(latest.loss)
        if latest.width is not None:
            self.widths.append(latest.width)
        self.latest = reached
        if reached.loss < self.best.loss:
            self.best = reached

    def close(self, ending: Ending, cause: object = None) -> Run:
        done, coming = len(self.history), len(self.history) + 1
        message = {
            Ending.ROUNDS: f"The limit of {done} rounds was reached.",
            Ending.ENERGY: f"Round {coming} costs more than the {self.energy_left:.3g} J left.",
            Ending.LATENCY: f"Round {coming} takes longer than the {self.latency_left:.3g} s left.",
            Ending.STOP_RULE: f"The stop rule ended the run after round {done}.",
            Ending.DIVERGED: f"Training diverged: {cause}. Try a smaller learning rate or a finer codec.",
            Ending.OVERLOADED: f"Round {coming} was not delivered: {cause}",
            Ending.LINK_FAILURE: f"Round {coming} was not delivered: {cause}",
            Ending.INTERRUPTED: f"Interrupted after round {done}.",
        }[ending]
        kept = self.best if ending in (Ending.STOP_RULE, Ending.DIVERGED) else self.latest
        return Run(*kept, self.losses[0], self.energy, self.latency, ending, message, self.history)
