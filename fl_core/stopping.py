"""FedCau: when to end a run, and when to close a round, without knowing the future."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.checks import check_between, check_count
from fl_core.history import Round


class StopRule(Protocol):
    """Ends a run early. It only watches, so a stopped run is a prefix of the unstopped one."""

    def watch(self) -> Callable[[Round], bool]:
        """A new function that is shown each round of one run, and returns True to stop after it."""


@dataclass(frozen=True)
class CausalStop:
    """Stop once the loss no longer falls by enough to be worth the rounds' cost.

    The goal is the least ``G(k) = beta * (cost of rounds 1 to k) + (1 - beta) * loss(k)``. The rule stops
    when G, taken with the least loss so far, has not fallen over the last `window` rounds. A window of 1
    is the rule of Mahmoudi (2025), section 5.2; a longer one rides out noise in the loss.
    """

    beta: float
    window: int = 10
    cost: Literal["latency", "energy"] = "latency"

    def __post_init__(self) -> None:
        check_between("beta", self.beta, 0, 1)
        check_count("window", self.window)
        if self.cost not in ("latency", "energy"):
            raise ValueError(f"cost must be 'latency' or 'energy', not {self.cost!r}")

    def watch(self) -> Callable[[Round], bool]:
        least: deque[float] = deque(maxlen=int(self.window) + 1)
        costs: deque[float] = deque(maxlen=int(self.window))

        def should_stop(latest: Round) -> bool:
            if not least:
                least.append(latest.loss_before)
            least.append(min(least[-1], latest.loss))
            costs.append(getattr(latest, self.cost))
            gain = (1 - self.beta) * (least[0] - least[-1])
            return len(costs) == self.window and gain <= self.beta * sum(costs)

        return should_stop

    def stopping_round(self, history: Sequence[Round]) -> int | None:
        """The round, counted from 1, after which the rule stops on a finished history; None if it doesn't."""
        should_stop = self.watch()
        return next((number for number, past in enumerate(history, start=1) if should_stop(past)), None)

    def objective(self, history: Sequence[Round]) -> FloatArray:
        """G(k) for k from 1 to the length of the history."""
        spent = np.cumsum([getattr(past, self.cost) for past in history], dtype=np.float64)
        return self.beta * spent + (1 - self.beta) * np.array(
            [past.loss for past in history], dtype=np.float64
        )

    def best_round(self, history: Sequence[Round]) -> int:
        """The non-causal optimum: the round, counted from 1, with the least G in hindsight."""
        if not history:
            raise ValueError("the history has no rounds")
        return int(np.argmin(self.objective(history))) + 1


@dataclass(frozen=True)
class FirstArrivals:
    """Partial participation: a round closes once `count` uploads are in, and the others are dropped.

    A user who was left out of `patience` rounds in a row is waited for, so that its data still counts.
    """

    count: int
    patience: int = 10

    def __post_init__(self) -> None:
        check_count("count", self.count)
        check_count("patience", self.patience)
