"""Training over an interference-limited uplink, with a power problem solved in every round."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_core import Channel, Delivery, LinkError, Round, Uploads
from fl_core.arrays import FloatArray
from powerctl.backend import Backend
from powerctl.catalog import named
from powerctl.links.power_policies import FINISH_TOGETHER, POWER_POLICIES, PowerPolicy
from powerctl.result import SolveError
from powerctl.solve import solve
from problems import PowerProblem, Uplink


@dataclass(frozen=True, eq=False)
class CellFreeLink(Channel):
    """Each round's payload sizes become a power problem, and its solution gives the time and energy.

    `policy` is a name in `POWER_POLICIES`, or a function from the uplink and the round's `Uploads` to
    a problem. The default solves `MaxRounds` on the remaining budgets, so that both run out together,
    and `MinMaxLatency` unless there are both. The uplink may be any receiver's, and stays fixed.
    """

    uplink: Uplink
    policy: str | PowerPolicy = "max-rounds"
    backend: str | Backend = "native"

    def __post_init__(self) -> None:
        if not isinstance(self.uplink, Uplink):
            raise ValueError(
                f"uplink is a {type(self.uplink).__name__}, not an Uplink such as CellFree().drop()"
            )
        if not callable(self.policy) and self.policy not in POWER_POLICIES:
            raise ValueError(
                f"unknown power policy {self.policy!r}. Choose from: {', '.join(POWER_POLICIES)}"
            )
        named(self.backend)

    @property
    def users(self) -> int:
        return self.uplink.users

    def network(self, number: int) -> Uplink:
        """The network of a round, counted from 1."""
        return self.uplink

    def problem(self, uploads: Uploads) -> PowerProblem[Any] | None:
        """The problem of such a round; None at full power, or if everyone is silent."""
        policy = self.policy if callable(self.policy) else POWER_POLICIES[self.policy]
        return policy(self.uplink, uploads) if uploads.bits.any() else None

    def problems(self, history: Iterable[Round]) -> list[PowerProblem[Any]]:
        """The problems that a run solved, to be replayed through `compare` or `solve_many`."""
        return [problem for past in history if (problem := self.problem(past.uploads)) is not None]

    def open(self, shares: FloatArray, rng: np.random.Generator) -> Channel:
        if len(shares) != self.uplink.users:
            raise ValueError(f"the uplink has {self.uplink.users} users, but the run has {len(shares)}")
        return self

    def energy_per_bit(self, uploads: Uploads) -> float:
        return float(self.send(uploads).energy.sum() / max(uploads.bits.sum(), 1))

    def send(self, uploads: Uploads) -> Delivery:
        sending = uploads.bits > 0
        powers = self._powers(uploads)
        with np.errstate(divide="ignore", over="ignore"):
            airtime = np.divide(
                uploads.bits, self.uplink.rates(powers), out=np.zeros(len(powers)), where=sending
            )
        if np.isinf(uploads.closing_time(uploads.compute_time + airtime)):
            raise LinkError(
                f"the power policy gives user {airtime.argmax()} no rate, so the round would never end. "
                "Choose another policy, or close rounds at the first arrivals"
            )
        return Delivery.at_steady_power(uploads, airtime, powers)

    def _powers(self, uploads: Uploads) -> FloatArray:
        sending = uploads.bits > 0
        powers: FloatArray = np.where(sending, self.uplink.max_power, 0.0)
        problem = self.problem(uploads)
        if problem is None:
            return powers
        if uploads.quorum < sending.sum() and isinstance(problem, FINISH_TOGETHER):
            raise ValueError(
                f"{type(problem).__name__} makes all users finish together, so there are no first arrivals "
                "to close a round at. Use a power policy such as full or max-sum-rate, or another link"
            )
        try:
            solved = solve(problem, self.backend).solution.powers
        except SolveError as error:
            raise LinkError(str(error)) from error
        powers[sending] = solved[sending] if len(solved) == len(powers) else solved
        return powers
