"""Codecs against power policies under both budgets. After Mahmoudi (2025), Tables 5.8 and 5.9."""

from pathlib import Path

from matplotlib.figure import Figure

import fl_core as fl
from powerctl.studies._codec_grid import MEASURES, median, model_size, run_grid
from powerctl.studies._policies import PARAMETERS
from powerctl.tables import write_csv

# As in the thesis, LAQ gets about the width that EMQ averages.
CODECS = {"emq": fl.EMQ(), "aquila": fl.Aquila(), "laq": fl.Uniform(4)}
POLICIES = ["max-rounds", "weighted-energy-straggler", "max-min-efficiency", "max-sum-rate"]
# The thesis's (joules, seconds) for its CNN. Both costs are proportional to the model's size.
SWEEPS: dict[str, list[tuple[float, float]]] = {
    "latency": [(1, 1), (1, 2), (1, 3)],
    "energy": [(0.05, 4), (0.1, 4), (0.25, 4)],
}
UNITS = {"latency": "ms", "energy": "mJ"}


def run(
    out: Path, *, seed: int = 0, data: str = "digits", seeds: int = 3, users: int = 20, scale: float = 1.0
) -> list[Path]:
    """Train an MLP by AdaDelta with adaptive local steps, varying one budget at a time, times `scale`."""
    dataset = fl.load_data(data)
    scale *= model_size(dataset) / PARAMETERS
    sweeps = {
        varied: [fl.Budget(joules * scale, seconds * scale) for joules, seconds in pairs]
        for varied, pairs in SWEEPS.items()
    }
    rows = run_grid(
        dataset,
        users=users,
        optimizer=fl.AdaDelta(steps=2, max_steps=6),
        codecs=CODECS,
        policies=POLICIES,
        budgets=[*sweeps["latency"], *sweeps["energy"]],
        seeds=range(seed, seed + seeds),
    )

    figure = Figure(figsize=(11, 10), layout="constrained")
    grid = figure.subplots(4, len(CODECS), sharey="row")
    panels = [(varied, measure) for varied in sweeps for measure in MEASURES]
    for line, (varied, measure) in zip(grid, panels, strict=True):
        budgets = sweeps[varied]
        for axes, codec in zip(line, CODECS, strict=True):
            for policy, marker in zip(POLICIES, "ox^s", strict=True):
                values = [
                    median(
                        rows,
                        measure,
                        codec=codec,
                        policy=policy,
                        energy_budget=b.energy,
                        latency_budget=b.latency,
                    )
                    for b in budgets
                ]
                axes.plot([1e3 * getattr(b, varied) for b in budgets], values, marker=marker, label=policy)
            axes.set(title=codec, xlabel=f"{varied.capitalize()} budget ({UNITS[varied]})")
        line[0].set_ylabel(MEASURES[measure])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(POLICIES))
    figure.suptitle(f"Codecs and power policies under both budgets: {users} users, medians of {seeds} drops")
    figure.savefig(out / "emq.png", dpi=150)
    return [write_csv(out / "emq.csv", rows), out / "emq.png"]
