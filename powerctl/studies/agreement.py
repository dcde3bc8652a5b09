"""How often each backend lands on the native answer, and whether any is called optimal when it doesn't."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import powerctl as pc
from powerctl.studies import _instances
from powerctl.tables import track, write_csv

_TOO_SLOW = ("qaoa", "global")


def run(out: Path, *, seed: int = 0, drops: int = 10) -> list[Path]:
    """Solve `drops` instances of every problem on every installed backend, but for `qaoa` and `global`."""
    rows: list[dict[str, Any]] = []
    for drop in track(range(seed, seed + drops), "Solving"):
        discrete = _instances.random_forecast, _instances.random_graph, _instances.random_blocks
        continuous = [*_instances.power_problems(drop), _instances.frequency_program(drop)]
        for problem in [*continuous, *(make(drop) for make in discrete)]:
            best = _instances.achieved(pc.solve(problem))
            # The search over the weight magnifies an inner solver's error.
            tolerance = 1e-3 if isinstance(problem, pc.BalancedWeight) else 1e-6
            for backend in (name for name in pc.backends(problem) if name not in _TOO_SLOW):
                (result,) = pc.solve_many([problem], backend)
                distance = abs(_instances.achieved(result) - best) / (abs(best) or 1)
                rows.append(
                    {
                        "problem": type(problem).__name__,
                        "backend": backend,
                        "seed": drop,
                        "status": result.status,
                        "distance": distance,
                        "agrees": distance <= tolerance,
                        "seconds": result.seconds,
                    }
                )
    summary = _summary(rows)
    _draw(summary, drops).savefig(out / "agreement.png", dpi=150)
    tables = write_csv(out / "agreement.csv", summary), write_csv(out / "agreement_drops.csv", rows)
    return [*tables, out / "agreement.png"]


def _summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["problem"], row["backend"]].append(row)
    return [
        {
            "problem": problem,
            "backend": backend,
            "agree": sum(row["agrees"] for row in group),
            "optimal": sum(row["status"] == "optimal" for row in group),
            "failed": sum(row["status"] == "failed" for row in group),
            "wrongly_optimal": sum(row["status"] == "optimal" and not row["agrees"] for row in group),
            "median_distance": float(np.median([row["distance"] for row in group])),
            "median_seconds": float(np.median([row["seconds"] for row in group])),
        }
        for (problem, backend), group in groups.items()
    ]


def _draw(summary: list[dict[str, Any]], drops: int) -> Figure:
    problems, backends = (
        list(dict.fromkeys(row[name] for row in summary)) for name in ("problem", "backend")
    )
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    counts = np.full((len(problems), len(backends)), np.nan)
    for row in summary:
        down, across = problems.index(row["problem"]), backends.index(row["backend"])
        counts[down, across] = row["agree"]
        axes.text(across, down, row["agree"], ha="center", va="center")
    image = axes.imshow(counts, cmap="RdYlBu", vmin=0, vmax=drops, alpha=0.6, aspect="auto")
    figure.colorbar(image, label=f"Instances that agree with native (of {drops})")
    axes.set_xticks(range(len(backends)), backends, rotation=40, ha="right")
    axes.set_yticks(range(len(problems)), problems)
    return figure
