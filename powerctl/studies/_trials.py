"""Cases that are measured on a few seeds each, and their means."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from powerctl.tables import track, write_csv

ACCURACY = "Held-out accuracy (%)"

Measures = Mapping[str, float | None]


def first_at(goal: float, values: ArrayLike, costs: ArrayLike) -> float | None:
    """The cost at which the values first reach the goal, if they do."""
    reached = np.flatnonzero(np.asarray(values) >= goal)
    return float(np.asarray(costs)[reached[0]]) if len(reached) else None


class Trials:
    """A table with a row for each case and seed. A case is a few named settings."""

    def __init__(self, first_seed: int, count: int) -> None:
        self.seeds = range(first_seed, first_seed + count)
        self._measured: dict[tuple[tuple[str, Any], ...], dict[int, Measures]] = defaultdict(dict)

    def add(self, case: Mapping[str, Any], seed: int, **measures: float | None) -> None:
        self._measured[tuple(case.items())][seed] = measures

    def repeat(self, measure: Callable[..., Measures], **case: Any) -> None:
        """Add ``measure(seed=seed)`` for every seed."""
        for seed in track(self.seeds, ", ".join(map(str, case.values()))):
            self.add(case, seed, **measure(seed=seed))

    def write(self, out: Path, name: str) -> list[Path]:
        """Write the means, and each seed's values. A mean is empty if some seed has no value."""
        means, rows = [], []
        for case, by_seed in self._measured.items():
            rows += [{**dict(case), "seed": seed, **measures} for seed, measures in by_seed.items()]
            columns: dict[str, list[Any]] = {
                key: [one[key] for one in by_seed.values()] for key in by_seed[self.seeds[0]]
            }
            means.append(
                dict(case) | {key: None if None in row else np.mean(row) for key, row in columns.items()}
            )
        return [write_csv(out / f"{name}.csv", means), write_csv(out / f"{name}_seeds.csv", rows)]

    def bars(self, axes: Axes, measure: str, shown: str = "{:.1f}", **where: Any) -> None:
        """A bar for each matching case's mean, under its `method`, and a dot for each seed."""
        found = {
            dict(case)["method"]: np.array([one[measure] for one in by_seed.values()], dtype=float)
            for case, by_seed in self._measured.items()
            if where.items() <= dict(case).items()
        }
        axes.barh(list(found), [values.mean() for values in found.values()], color="#9ec5e5")
        for place, values in enumerate(found.values()):
            axes.plot(values, np.full(len(values), place), "k.", markersize=4)
            text = shown.format(values.mean())
            axes.annotate(text, (values.max(), place), (6, 0), textcoords="offset points", va="center")
        axes.margins(x=0.22)
        axes.invert_yaxis()
