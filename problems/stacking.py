"""Many power problems of one kind and size as one problem whose fields have a leading axis."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from problems.checks import read_only
from problems.power.base import PowerProblem

Record = TypeVar("Record")


def stack(records: Sequence[Record]) -> Record:
    """Stack checked problems field by field. The result scores one row of powers per problem."""
    first: Any = records[0]
    stacked = object.__new__(type(first))
    names = [field.name for field in fields(first)]
    for name in [*names, "normalized"] if isinstance(first, PowerProblem) else names:
        if name == "pilots":
            continue
        values = list(map(attrgetter(name), records))
        vars(stacked)[name] = stack(values) if is_dataclass(values[0]) else read_only(np.array(values))
    if hasattr(first, "bandwidth"):
        vars(stacked).update(_rate_per_nat=stacked.bandwidth[:, None] / np.log(2), _whole_band=1.0)
    return stacked  # type: ignore[no-any-return]


def unstack(solution: Record) -> list[Record]:
    """One solution per problem, from the solution of a stack."""
    columns = (getattr(solution, field.name) for field in fields(solution))  # type: ignore[arg-type]
    return list(map(type(solution), *(column.tolist() if column.ndim == 1 else column for column in columns)))
