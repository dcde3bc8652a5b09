"""A UAV swarm under each exchange of its models (Park et al., Figures 8 and 9)."""

from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from fl_core import Swarm
from powerctl.links import OfdmaLink
from powerctl.studies._trials import Measures, Trials

VARIANTS = {
    "Raw states": Swarm(exchange="states"),
    "Nothing after the start": Swarm(exchange="none"),
    "MfgFL-H": Swarm(exchange="hjb"),
    "MfgFL-F": Swarm(exchange="fpk"),
    "MfgFL-B": Swarm(),
    "MfgFL-B, period 100": Swarm(period=100),
    "No learning": Swarm(exchange="none", learning_rate=0),
}
GUSTS = 0.5
GUSTY = {"Raw states": Swarm(exchange="states", gusts=GUSTS), "MfgFL-B": Swarm(gusts=GUSTS)}
_BARS = {
    "flocking": ("Mean flocking cost", "{:.3f}"),
    "near_misses": ("Near misses", "{:.1f}"),
    "motion_energy": ("Motion energy (m²/s³)", "{:.1f}"),
    "kbit": ("Uploads (kbit)", "{:.0f}"),
}


def run(out: Path, *, seed: int = 0, seeds: int = 3) -> list[Path]:
    """Fly 25 UAVs with each exchange, on an OFDMA cell. A seed sets the gusts and the cell."""
    trials = Trials(seed, seeds)
    for name, swarm in [*VARIANTS.items(), *GUSTY.items()]:
        trials.repeat(partial(_fly, swarm), gusts=swarm.gusts, method=name)

    figure = Figure(figsize=(14, 8), layout="constrained")
    grid = figure.subplots(2, 3)
    for axes, name in zip(grid[:, 0], ("Raw states", "MfgFL-B"), strict=True):
        positions = VARIANTS[name].fly(seed=seed).states[..., :2]
        # On the whole route the paths would be one line.
        offsets = positions - positions.mean(axis=1, keepdims=True)
        axes.plot(offsets[..., 0], offsets[..., 1], linewidth=0.8)
        axes.plot(*offsets[0].T, "k.")
        axes.set(title=f"{name}: paths from the dots, seed {seed}", aspect="equal")
        axes.set(xlabel="x from the swarm's centre (m)", ylabel="y from the swarm's centre (m)")
    grid[1, 0].sharex(grid[0, 0])
    grid[1, 0].sharey(grid[0, 0])
    grid[1, 0].autoscale()
    for axes, (measure, (label, shown)) in zip(grid[:, 1:].ravel(), _BARS.items(), strict=True):
        trials.bars(axes, measure, shown, gusts=Swarm.gusts)
        axes.set_xlabel(label)
    figure.suptitle(
        f"25 UAVs on their way to the origin. Bars are means of {seeds} seeds, dots are the seeds"
    )
    figure.savefig(out / "swarm.png", dpi=150)
    return [*trials.write(out, "swarm"), out / "swarm.png"]


def _fly(swarm: Swarm, seed: int) -> Measures:
    flight = swarm.fly(link=OfdmaLink(), seed=seed)
    names = ("arrived", "seconds", "motion_energy", "flocking", "near_misses", "field_error")
    return {**{name: getattr(flight, name) for name in names}, "kbit": flight.run.bits / 1e3}
