"""The built-in local steps."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.checks import check_between, store_count
from fl_core.codecs.compiled import kernel
from fl_core.codecs.emq import exponent
from fl_core.tasks.local import User
from fl_core.tasks.models import Model

_EPSILON = 1e-8
_MAX_STEPS = 1_000_000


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
    _: KW_ONLY
    momentum: float = 0.0
    """Each step adds this share of the step before it, as in PyTorch."""
    proximal: float = 0.0
    """FedProx's μ (Li et al. 2020): the loss gains μ / 2 times the square of the round's change."""

    def __post_init__(self) -> None:
        store_count(self, "steps", most=_MAX_STEPS)
        if self.learning_rate is not None:
            check_between("learning_rate", self.learning_rate)
        if self.batch is not None:
            store_count(self, "batch")
        if self.max_steps is not None:
            store_count(self, "max_steps", least=max(2, self.steps), most=_MAX_STEPS)
        if self.momentum != 0:
            check_between("momentum", self.momentum, 0, 1)
        if self.proximal != 0:
            check_between("proximal", self.proximal)

    def update(self, user: User, weights: FloatArray) -> FloatArray:
        cap, least = self.max_steps, self.steps
        last_steps, last_exponent = user.memory.get("adaptive_steps", (0, np.inf))
        if cap is not None:
            least = max(2, least, int(last_steps))
        change, squares, step = (np.zeros(len(weights)) for _ in range(3))
        for taken in range(1, (cap or least) + 1):
            gradient = user.gradient(weights + change, self.batch)
            if self.proximal:
                gradient = gradient + self.proximal * change
            fresh = user.learning_rate * self.direction(gradient, squares)
            step = fresh + self.momentum * step if self.momentum else fresh
            change -= step
            if cap is not None and taken >= least:
                peak = float(np.abs(step).max())
                if not np.isfinite(peak):
                    break
                if exponent(peak) <= last_exponent or taken == cap:
                    user.memory["adaptive_steps"] = np.array([taken, exponent(peak)])
                    break
        return change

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
        return _over_root(gradient, squares, 1.0, 0.0)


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
        return _over_root(gradient, squares, 1 - self.decay, 1.0)


@kernel
def _over_root(gradient: FloatArray, squares: FloatArray, gain: float, forget: float) -> FloatArray:
    """Update `squares`, and divide by their root. NumPy would pass over a large model five times for this."""
    direction = np.empty(len(squares))
    for entry in range(len(squares)):
        squares[entry] += gain * (gradient[entry] * gradient[entry] - forget * squares[entry])
        direction[entry] = gradient[entry] / np.sqrt(squares[entry] + _EPSILON)
    return direction


def default_optimizer(model: Model) -> type[Optimizer]:
    """The optimizer of a run that names none."""
    # No one step suits every deep model, and AdaGrad's doesn't depend on the gradient's scale.
    return AdaGrad if getattr(model, "deep", False) else SGD
