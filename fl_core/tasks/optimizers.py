"""What a user does with its shard between two uploads."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.checks import check_between, check_count
from fl_core.codecs.emq import exponent
from fl_core.tasks.data import Features
from fl_core.tasks.models import Model

_EPSILON = 1e-8


@dataclass(frozen=True)
class Optimizer(ABC):
    """Local training. Its running sums start from zero in every round."""

    learning_rate: float | None = None
    """None takes the model's suggestion for the data."""
    steps: int = 5
    """Local steps in a round."""
    batch: int | None = 32
    """Samples in a step; None for the whole shard."""
    max_steps: int | None = None
    """If given, the steps adapt as in Mahmoudi (2025), eq. 5.78, from `steps` (at least 2) up to this."""

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        if self.learning_rate is not None:
            check_between("learning_rate", self.learning_rate)
        if self.batch is not None:
            check_count("batch", self.batch)
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps, least=max(2, self.steps))

    @abstractmethod
    def direction(self, gradient: FloatArray, squares: FloatArray) -> FloatArray:
        """The step for a learning rate of one. `squares` is the running sum, to be updated in place."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """Minibatch gradient steps."""

    def direction(self, gradient: FloatArray, squares: FloatArray) -> FloatArray:
        return gradient


@dataclass(frozen=True)
class GradientDescent(SGD):
    """One step on the whole shard. Averaged over the users, this is distributed gradient descent."""

    steps: int = 1
    batch: int | None = None


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """Each gradient is divided by the root of the sum of squares so far. Mahmoudi (2025), eq. 5.49."""

    learning_rate: float | None = 0.01

    def direction(self, gradient: FloatArray, squares: FloatArray) -> FloatArray:
        squares += gradient**2
        return gradient / np.sqrt(squares + _EPSILON)


@dataclass(frozen=True)
class AdaDelta(Optimizer):
    """Each gradient is divided by the root of a decaying mean of squares.

    This is what Mahmoudi (2025), eqs. 5.65 to 5.68, calls AdaDelta. Elsewhere it is called RMSprop.
    """

    learning_rate: float | None = 0.01
    decay: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("decay", self.decay, 0, 1)

    def direction(self, gradient: FloatArray, squares: FloatArray) -> FloatArray:
        squares += (1 - self.decay) * (gradient**2 - squares)
        return gradient / np.sqrt(squares + _EPSILON)


def default_optimizer(model: Model, *, innovation: bool) -> type[Optimizer]:
    """The optimizer of a run that names none."""
    if innovation:
        return GradientDescent
    # A few entries dwarf the rest of a deep model's SGD step, and EMQ would round the rest to zero.
    return AdaGrad if getattr(model, "deep", False) else SGD


@dataclass(eq=False)
class User:
    """One user during a run: its shard, and what adaptive steps remember of the last round."""

    features: Features
    labels: IntArray
    model: Model
    optimizer: Optimizer
    learning_rate: float
    rng: np.random.Generator
    steps: int = 0
    step_exponent: float = np.inf

    @property
    def batch(self) -> int:
        return min(self.optimizer.batch or len(self.labels), len(self.labels))

    def update(self, weights: FloatArray) -> FloatArray:
        """Train from these weights, and return the change."""
        cap = self.optimizer.max_steps
        least = self.optimizer.steps if cap is None else max(2, self.optimizer.steps, self.steps)
        change, squares = np.zeros(len(weights)), np.zeros(len(weights))
        for self.steps in range(1, (cap or least) + 1):
            whole = self.batch == len(self.labels)
            rows = slice(None) if whole else self.rng.choice(len(self.labels), self.batch, replace=False)
            gradient = self.model.gradient(weights + change, self.features[rows], self.labels[rows])
            step = self.learning_rate * self.optimizer.direction(gradient, squares)
            change -= step
            if cap is not None and self.steps >= least:
                peak = float(np.abs(step).max())
                if not np.isfinite(peak):
                    break
                if exponent(peak) <= self.step_exponent or self.steps == cap:
                    self.step_exponent = exponent(peak)
                    break
        return change
