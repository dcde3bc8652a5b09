"""Spectral efficiency and rounds for each receiver and power policy, on the uplink and the downlink."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import powerctl as pc
from powerctl import plots
from powerctl.radio import RECEIVERS
from powerctl.radio.arrays import Floats
from powerctl.studies._policies import BUDGETS, PARAMETERS
from powerctl.tables import track, write_csv

_BITS = 32 * PARAMETERS
_POLICIES = {
    "uplink": ("full", "fractional", "max-min-rate", "max-sum-rate", "max-rounds"),
    "downlink": ("equal", "fractional", "max-min-rate", "max-sum-rate"),
}
#: A link, a power policy and a receiver.
Case = tuple[str, str, str]


def run(out: Path, *, seed: int = 0, drops: int = 20, samples: int = 300) -> list[Path]:
    """Default drops. The partial receivers work in clusters, and the others with all APs.

    Each round carries 307,498 weights of 32 bits, under budgets of 1 J and 25 s. A downlink's rounds are
    those of the default uplink when the broadcast takes its share of the time.
    """
    efficiencies: dict[Case, list[Floats]] = defaultdict(list)
    rounds: dict[Case, list[float]] = defaultdict(list)
    for drop_seed in track(range(seed, seed + drops), "Solving each drop"):
        for receiver in RECEIVERS:
            clusters = receiver in ("lp-mmse", "p-mmse")
            radio = pc.CellFree(receiver=receiver, clusters=clusters, samples=samples, seed=drop_seed)
            for link, policy, efficiency, count in _outcomes(radio, pc.deploy(seed=drop_seed)):
                efficiencies[link, policy, receiver].append(efficiency)
                rounds[link, policy, receiver].append(count)

    cases = [(link, policy, name) for link in _POLICIES for policy in _POLICIES[link] for name in RECEIVERS]
    summary, users = [], []
    for case in cases:
        named: dict[str, Any] = dict(zip(("link", "policy", "receiver"), case, strict=True))
        low, median = np.percentile(efficiencies[case], [5, 50]).tolist()
        statistics = {"efficiency_5th_percentile": low, "median_efficiency": median}
        summary.append(named | statistics | {"median_rounds": float(np.median(rounds[case]))})
        users += [
            named | {"drop_seed": seed + drop, "user": user, "efficiency": float(value)}
            for (drop, user), value in np.ndenumerate(efficiencies[case])
        ]
    figures = {"receivers.png": _distributions(efficiencies), "receivers_rounds.png": _rounds(rounds)}
    for name, figure in figures.items():
        figure.savefig(out / name, dpi=110)
    tables = [write_csv(out / "receivers.csv", summary), write_csv(out / "receivers_users.csv", users)]
    return tables + [out / name for name in figures]


def _outcomes(radio: pc.CellFree, drop: pc.Deployment) -> Iterator[tuple[str, str, Floats, float]]:
    """Each link and policy, with the users' spectral efficiencies and the rounds."""
    uplink, downlink = radio.uplink(drop), radio.downlink(drop)
    goal = pc.MaxRounds(uplink, _BITS, **BUDGETS)
    chosen = [uplink.full_power, radio.fractional_powers(drop)]
    chosen += [pc.solve(kind(uplink)).solution.powers for kind in (pc.MaxMinRate, pc.MaxSumRate)]
    chosen.append(pc.solve(goal).solution.powers)
    for policy, powers in zip(_POLICIES["uplink"], chosen, strict=True):
        yield "uplink", policy, uplink.spectral_efficiency(powers), goal.evaluate(powers).exact_rounds

    plain = pc.CellFree().uplink(drop)
    chosen = [downlink.full_power, radio.fractional_powers(drop, downlink=downlink)]
    chosen += [pc.solve(kind(downlink)).solution.powers for kind in (pc.MaxMinRate, pc.MaxSumRate)]
    for policy, powers in zip(_POLICIES["downlink"], chosen, strict=True):
        slowest, count = downlink.rates(powers).min(), 0.0
        if slowest * BUDGETS["latency_budget"] > _BITS:
            waiting = pc.MaxRounds(plain, _BITS, compute_time=_BITS / slowest, **BUDGETS)
            count = pc.solve(waiting).solution.exact_rounds
        yield "downlink", policy, downlink.spectral_efficiency(powers), count


def _distributions(efficiencies: dict[Case, list[Floats]]) -> Figure:
    figure = Figure(figsize=(15, 6.5), layout="constrained")
    grid = figure.subplots(2, 5, sharey=True)
    for row, (link, policies) in zip(grid, _POLICIES.items(), strict=True):
        for axes, policy in zip(row, policies, strict=False):
            plots.efficiency_distribution(
                {name: efficiencies[link, policy, name] for name in RECEIVERS}, ax=axes
            )
            axes.get_legend().remove()
            axes.set(title=f"{link.capitalize()}, {policy}", ylabel=axes.get_ylabel() * (axes is row[0]))
            axes.set_xlim(left=0)
    grid[1, 4].axis("off")
    grid[1, 4].legend(*grid[0, 0].get_legend_handles_labels(), loc="center", title="Receiver or precoder")
    return figure


def _rounds(rounds: dict[Case, list[float]]) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    pair = figure.subplots(1, 2, sharey=True)
    for axes, (link, policies) in zip(pair, _POLICIES.items(), strict=True):
        for place, name in enumerate(RECEIVERS):
            medians = [np.median(rounds[link, policy, name]) for policy in policies]
            axes.bar(np.arange(len(policies)) + 0.14 * (place - 2.5), medians, 0.14, label=name)
        axes.set_xticks(range(len(policies)), policies)
        axes.set_xlabel(f"Power policy of the {link}")
    pair[0].set(ylabel="Median rounds in 1 J and 25 s", title="With a free downlink")
    pair[1].set(title="With the broadcast's time, and the mr uplink at max-rounds")
    pair[0].legend(title="Receiver or precoder", ncols=2)
    return figure
