"""What the pilots' energy costs in rounds, and what the searches over the pilots win back."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import powerctl as pc
from powerctl.studies._policies import BUDGETS, PARAMETERS
from powerctl.tables import track, write_csv

_PILOT_POWERS = np.geomspace(1e-4, 0.1, 19)


def run(out: Path, *, seed: int = 0, drops: int = 50) -> list[Path]:
    """Default drops. Every user uploads 307,498 weights of 32 bits, under budgets of 1 J and 25 s."""
    free, charged = pc.CellFree(), pc.CellFree(charge_pilots=True)
    rows, curves = [], []
    for drop_seed in track(range(seed, seed + drops), "Searching each drop"):
        drop = pc.deploy(seed=drop_seed)
        plain = _solution(free, drop)
        power = pc.best_pilot_power(charged, drop, _goal)
        assignment = pc.better_pilot_assignment(free, drop, _goal)
        rows.append(
            {
                "drop_seed": drop_seed,
                "free_pilots_rounds": float(plain.exact_rounds),
                "pilot_over_data_energy": float(
                    plain.pilot_energy.sum() / plain.energy.sum() / (1 - free.pilots / free.coherence)
                ),
                "charged_rounds": float(_solution(charged, drop).exact_rounds),
                "best_pilot_power_rounds": power.objective,
                "best_pilot_power_w": power.pilot_power,
                "better_assignment_rounds": assignment.objective,
                "assignments_tried": assignment.candidates,
            }
        )
        radios = [
            [pc.CellFree(pilot_power=w, charge_pilots=paid) for w in _PILOT_POWERS] for paid in (False, True)
        ]
        curves.append([[_solution(radio, drop).exact_rounds for radio in line] for line in radios])

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for label, curve in zip(
        ("Pilots are free", "Pilots are charged"), np.median(curves, axis=0), strict=True
    ):
        axes.semilogx(_PILOT_POWERS, curve, label=label)
    axes.set(xlabel="Pilot power (W)", ylabel="Median rounds in 1 J and 25 s", ylim=(0, None))
    axes.legend()
    figure.savefig(out / "pilots.png", dpi=150)
    return [write_csv(out / "pilots.csv", rows), out / "pilots.png"]


def _goal(uplink: pc.Uplink) -> pc.MaxRounds:
    return pc.MaxRounds(uplink, 32 * PARAMETERS, **BUDGETS)


def _solution(radio: pc.CellFree, drop: pc.Deployment) -> pc.BudgetAllocation:
    solution: pc.BudgetAllocation = pc.solve(_goal(radio.uplink(drop))).solution
    return solution
