"""A user, and the protocol for what it does with its shard between two uploads."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from fl_core.arrays import FloatArray
from fl_core.tasks.data import Features, Labels
from fl_core.tasks.models import Model


@runtime_checkable
class LocalStep(Protocol):
    """An immutable rule for local training. What it carries from round to round goes in `User.memory`."""

    def update(self, user: "User", weights: FloatArray) -> FloatArray:
        """Train from the server's weights by calling `User.gradient`, and return their change."""


@dataclass(eq=False)
class User:
    """One user during a run. `rng` and `memory` are all that lasts from one round to the next."""

    saved: ClassVar = ("rng", "memory")

    features: Features = field(repr=False)
    labels: Labels = field(repr=False)
    model: Model
    optimizer: LocalStep
    learning_rate: float
    """The optimizer's own, or else the model's suggestion for the data."""
    rng: np.random.Generator
    memory: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays that the local step keeps for this user. A checkpoint saves them."""
    steps: int = 0
    """The gradients taken in the latest round."""
    samples: int = 0
    """The samples in all of those gradients, for which computation is charged."""
    statistics: FloatArray = field(default_factory=lambda: np.zeros(0), repr=False)
    """The model's statistics, such as batch normalization's, after those gradients."""

    def update(self, weights: FloatArray) -> FloatArray:
        """Run the local step, and return the change of the weights that aren't statistics."""
        trained = len(weights) - getattr(self.model, "statistics", 0)
        self.steps, self.samples, self.statistics = 0, 0, weights[trained:]
        # A copy, so that a rule may step in place.
        change = np.asarray(self.optimizer.update(self, weights[:trained].copy()), dtype=np.float64)
        if change.shape != (trained,):
            raise ValueError(
                f"{type(self.optimizer).__name__}.update must return the change of {trained} weights, "
                f"not an array of shape {change.shape}"
            )
        return change

    def gradient(self, weights: FloatArray, batch: int | None = 32) -> FloatArray:
        """The gradient on a random batch of the shard, or on all of it if `batch` is None."""
        held = len(self.labels)
        batch = min(batch or held, held)
        rows = slice(None) if batch == held else self.rng.choice(held, batch, replace=False)
        self.steps, self.samples = self.steps + 1, self.samples + batch
        whole = np.concatenate([weights, self.statistics]) if len(self.statistics) else weights
        gradient = np.asarray(self.model.gradient(whole, self.features[rows], self.labels[rows]))
        if gradient.shape != whole.shape:
            raise ValueError(
                f"the model's gradient has the shape {gradient.shape}, but its weights {whole.shape}"
            )
        self.statistics = self.statistics - gradient[len(weights) :]
        return gradient[: len(weights)]

    def loss(self, weights: FloatArray) -> float:
        """The training objective on this user's shard."""
        return self.model.loss(weights, self.features, self.labels)
