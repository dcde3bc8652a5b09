"""What every problem offers to the judge."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, ClassVar, Generic, TypeVar

Solution = TypeVar("Solution")

#: A point is valid if every constraint holds to this relative error.
VALIDITY = 1e-6


class Frozen:
    """Base of frozen dataclasses that check their fields and keep read-only copies."""

    def _store(self, **values: Any) -> None:
        vars(self).update(values)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # Rebuilding keeps the copies read-only, and leaves derived matrices out of the pickle.
        return type(self), tuple(getattr(self, field.name) for field in fields(self) if field.init)  # type: ignore[arg-type]


class Problem(Frozen, ABC, Generic[Solution]):
    """An optimization problem: its data, and the mathematics that scores any point."""

    maximize: ClassVar[bool] = False
    #: The objective's unit, for display.
    unit: ClassVar[str] = ""

    @abstractmethod
    def evaluate(self, point: Any) -> Solution:
        """Everything that follows from `point`. Raises ValueError if it is outside the variables' domain."""

    @abstractmethod
    def objective(self, solution: Solution) -> float:
        """The value of an evaluated point."""

    def violation(self, solution: Solution) -> str | None:
        """The constraint that an evaluated point breaks, in words, or None."""
        return None

    def nested(self, solution: Solution) -> "tuple[Problem[Any], Any] | None":
        """An inner problem and a point that must be optimal for it, if validity asks for that."""
        return None

    def gap_scale(self, solution: Solution) -> float | None:
        """What the gap is relative to, if not the larger of the objective and the bound."""
        return None
