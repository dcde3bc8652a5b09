"""How far a sampled receiver's rates and rounds are from those on many fresh samples."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import powerctl as pc
from powerctl.studies._policies import BUDGETS, PARAMETERS
from powerctl.tables import track, write_csv


def run(
    out: Path,
    *,
    seed: int = 0,
    drops: int = 4,
    samples: tuple[int, ...] = (100, 300, 1000, 3000),
    fresh: int = 20_000,
) -> list[Path]:
    """Solve `MaxRounds` on default drops, then score its powers on `fresh` other samples."""
    rows: list[dict[str, Any]] = []
    receivers = ("l-mmse", "mmse")
    for receiver, count in track([(name, count) for name in receivers for count in samples], "Sampling"):
        errors, shortfalls = [], []
        for drop_seed in range(seed, seed + drops):
            sampled, other = (
                pc.MaxRounds(
                    pc.CellFree(receiver=receiver, samples=size, seed=2 * drop_seed + shift).drop(
                        seed=drop_seed
                    ),
                    32 * PARAMETERS,
                    **BUDGETS,
                )
                for shift, size in enumerate((count, fresh))
            )
            claimed = pc.solve(sampled).solution
            found = other.evaluate(claimed.powers)
            errors.append(claimed.rates / found.rates - 1)
            shortfalls.append(1 - found.exact_rounds / claimed.exact_rounds)
        rows.append(
            {
                "receiver": receiver,
                "samples": count,
                "rate_error_rms_percent": 100 * float(np.sqrt(np.mean(np.square(errors)))),
                "rate_error_mean_percent": 100 * float(np.mean(errors)),
                "rate_error_largest_percent": 100 * float(np.abs(errors).max()),
                "rounds_short_median_percent": 100 * float(np.median(shortfalls)),
                "rounds_short_largest_percent": 100 * float(max(shortfalls)),
            }
        )
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for receiver in receivers:
        spread = [row["rate_error_rms_percent"] for row in rows if row["receiver"] == receiver]
        axes.loglog(samples, spread, marker="o", label=receiver)
    axes.set(xlabel="Samples", ylabel="RMS error of a user's rate (%)")
    axes.legend()
    figure.savefig(out / "sampling.png", dpi=150)
    return [write_csv(out / "sampling.csv", rows), out / "sampling.png"]
