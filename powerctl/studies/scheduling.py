"""Independent-set heuristics against the optimum, and GPR-aided scheduling (Park et al., Figures 6 and 7)."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import powerctl as pc
from powerctl.reference.qaoa import QAOA
from powerctl.studies import gpr
from powerctl.tables import track, write_csv

_SAMPLERS = {"Random": 0, "QAOA, depth 1": 1, "QAOA, depth 3": 3, "QAOA, depth 6": 6}
_SHOTS = QAOA().shots
_PANELS = {"one_shot": "Mean of single shots", "best_shot": f"Best of {_SHOTS} shots"}


def run(
    out: Path, *, seed: int = 0, data: str = "digits", drops: int = 200, seeds: int = 5, rounds: int = 100
) -> list[Path]:
    """Schedule 10 device-to-device links in each of `drops` networks, and then train over fading blocks."""
    training = gpr.run(out, seed=seed, data=data, seeds=seeds, rounds=rounds)
    rng = np.random.default_rng(seed)
    shares: dict[str, list[dict[str, float]]] = defaultdict(list)
    for _ in track(range(drops), "Scheduling independent sets"):
        problem = _device_to_device(rng)
        optimum = pc.solve(problem).objective
        greedy = pc.solve(problem, "greedy").objective
        assert optimum and greedy
        shares["Greedy"].append(dict.fromkeys(_PANELS, greedy / optimum))
        for name, depth in _SAMPLERS.items():
            shots = QAOA(depth, seed=int(rng.integers(2**32))).sample(problem) @ problem.weights / optimum
            shares[name].append({"one_shot": float(shots.mean()), "best_shot": float(shots.max())})

    figure = Figure(figsize=(10, 4), layout="constrained")
    summary: dict[str, dict[str, str | float]] = {name: {"method": name} for name in shares}
    for axes, (column, title) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for name, rows in shares.items():
            values = np.array([row[column] for row in rows])
            axes.ecdf(values, label=name)
            summary[name] |= {f"{column}_mean": values.mean(), f"{column}_least": values.min()}
        axes.set(title=title, xlabel="Scheduled weight / optimum", ylabel=f"Share of {drops} networks")
    axes.legend(loc="upper left")
    figure.savefig(out / "independent_sets.png", dpi=150)
    each = [{"method": name, "drop": drop, **row} for name in shares for drop, row in enumerate(shares[name])]
    return [
        write_csv(out / "independent_sets.csv", list(summary.values())),
        write_csv(out / "independent_sets_drops.csv", each),
        out / "independent_sets.png",
        *training,
    ]


def _device_to_device(rng: np.random.Generator, links: int = 10) -> pc.IndependentSetSchedule:
    """Links of 10 to 40 m in a 200 m square, which need 10 dB and are weighted by their queues."""
    senders = 200 * (rng.random(links) + 1j * rng.random(links))
    receivers = senders + rng.uniform(10, 40, links) * np.exp(2j * np.pi * rng.random(links))
    gains = 1e-4 * np.maximum(np.abs(receivers[:, None] - senders), 1) ** -3
    uplink = pc.Uplink.from_gains(gains, noise=1e-14, bandwidth=1e6, max_power=0.1)
    return pc.IndependentSetSchedule.from_uplink(uplink, sinr_targets=10, weights=rng.uniform(0.1, 1, links))
