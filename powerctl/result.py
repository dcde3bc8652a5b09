"""What `solve` returns or raises."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from problems import BudgetAllocation, Problem, Reception


class Status(StrEnum):
    """The judge's verdict on a backend's point."""

    #: The point is valid, and its gap to a proven bound is within the tolerance.
    OPTIMAL = "optimal"
    #: The point is valid. It is short of the bound by the gap, or no bound is known.
    FEASIBLE = "feasible"
    #: The problem is proven to have no solution.
    INFEASIBLE = "infeasible"
    #: The backend gave no valid point.
    FAILED = "failed"


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """A judged answer.

    `objective` is recomputed from `solution`, and no valid point is better than `bound`. `gap` is their
    relative distance, and `seconds` is the backend's own time. Without a valid point, `solution` and
    `objective` are None and `message` says why.
    """

    kind: type[Problem[Any]]
    backend: str
    status: Status
    seconds: float
    solution: Any = None
    objective: float | None = None
    bound: float | None = None
    gap: float | None = None
    message: str = ""

    def __repr__(self) -> str:
        took = f"{self.seconds * 1e3:.3g} ms" if self.seconds < 0.9 else f"{self.seconds:.1f} s"
        head = f"{self.kind.__name__}: {self.status} ({self.backend}, {took})"
        if self.solution is None:
            return f"{head}\n  {self.message}"
        unit = f" {self.kind.unit}".rstrip()
        bound = "none known" if self.bound is None else f"{self.bound:.8g}{unit}, gap {self.gap:.1e}"
        lines = [head, f"objective  {self.objective:.8g}{unit}", f"bound      {bound}"]
        if isinstance(self.solution, BudgetAllocation):
            lines.append(f"rounds     {self.solution.rounds}")
        if isinstance(self.solution, Reception):
            powers = self.solution.powers
            lines.append(f"powers     {np.min(powers):.3g} to {np.max(powers):.3g} W, {len(powers)} users")
        return "\n  ".join(lines)


class SolveError(RuntimeError):
    """`solve` has no valid point to return. `result` says whether none exists or the backend failed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"{result.kind.__name__} on {result.backend}: {result.status}: {result.message}"
