"""Causal and non-causal stops over ALOHA and CSMA/CA (Mahmoudi 2025, Figures 5.3 and 5.4)."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fl_core as fl
from powerctl.links import AlohaLink, CsmaLink
from powerctl.tables import track, write_csv

_LINKS = {"ALOHA": AlohaLink, "CSMA/CA": CsmaLink}
_BASE = {"transmit_probability": 0.8, "background_probability": 0.01, "users": 50}
_SWEEPS: Mapping[str, Sequence[float]] = {
    "transmit_probability": (0.01, 0.03, 0.1, 0.3, 0.8),
    "background_probability": (0.001, 0.003, 0.01, 0.03, 0.1),
    "users": (10, 25, 50, 75, 100),
}
_LABELS = {
    "transmit_probability": "Transmit probability $p_x$ (per slot)",
    "background_probability": "Background probability $p_r$ (per slot)",
    "users": "Users",
}


def run(
    out: Path,
    *,
    seed: int = 0,
    data: str = "digits",
    seeds: int = 3,
    rounds: int = 250,
    beta: float = 0.005,
    sweeps: Mapping[str, Sequence[float]] = _SWEEPS,
) -> list[Path]:
    """Train past the best stop by gradient descent, then ask where each rule would have stopped.

    The cost is latency in seconds, weighted by ``beta`` against the loss.
    """
    dataset = fl.load_data(data)
    rules = {"thesis": fl.CausalStop(beta, window=1), "windowed": fl.CausalStop(beta)}

    # The sweeps cross at one setting.
    @cache
    def train(link: str, seed: int, users: float, **traffic: Any) -> list[fl.Round]:
        options: dict[str, Any] = {"optimizer": fl.GradientDescent(), "budget": fl.Budget(rounds=rounds)}
        trained = fl.train(dataset, users=int(users), link=_LINKS[link](**traffic), seed=seed, **options)
        if trained.rounds < rounds:
            raise ValueError(
                f"the {link} run with {users} users and {traffic} ended early: {trained.message}"
            )
        return trained.history

    points = [(name, value) for name, values in sweeps.items() for value in values]
    rows = []
    for (name, value), link, offset in track(
        list(product(points, _LINKS, range(seeds))), "Training past the stop"
    ):
        setting = {**_BASE, name: value}
        case = {"sweep": name, "link": link, **setting, "seed": seed + offset}
        rows.append(case | _stops(train(link, seed + offset, **setting), rules))

    example = train("ALOHA", seed, 10, transmit_probability=0.8, background_probability=0.2)
    objective = rules["thesis"].objective(example)
    curve = [
        {"round": number, "loss": past.loss, "latency_s": past.latency, "objective": float(value)}
        for number, (past, value) in enumerate(zip(example, objective, strict=True), start=1)
    ]
    _draw_sweeps(rows, sweeps).savefig(out / "stopping.png", dpi=150)
    _draw_example(curve, _stops(example, rules)).savefig(out / "stopping_example.png", dpi=150)
    tables = [write_csv(out / "stopping.csv", rows), write_csv(out / "stopping_example.csv", curve)]
    return [*tables, out / "stopping.png", out / "stopping_example.png"]


def _stops(history: list[fl.Round], rules: dict[str, fl.CausalStop]) -> dict[str, Any]:
    """Each stop's round, accuracy and excess over the least objective; None if the run is too short."""
    objective, best = rules["thesis"].objective(history), rules["thesis"].best_round(history)
    stops = {"optimal": best if best < len(history) else None}
    stops |= {name: rule.stopping_round(history) for name, rule in rules.items()}
    row: dict[str, Any] = {}
    for name, stop in stops.items():
        row[f"{name}_round"] = stop
        row[f"{name}_accuracy"] = stop and history[stop - 1].accuracy
        row[f"{name}_excess"] = stop and float(objective[stop - 1] / objective.min() - 1)
    return row


_STYLES = {
    "optimal": ("non-causal optimum", "-"),
    "thesis": ("causal, window 1", ":"),
    "windowed": ("causal, window 10", "--"),
}


def _draw_sweeps(rows: list[dict[str, Any]], sweeps: Mapping[str, Sequence[float]]) -> Figure:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    grid = figure.subplots(2, len(sweeps), sharex="col", squeeze=False)
    for (name, values), column in zip(sweeps.items(), grid.T, strict=True):
        for (index, link), (stop, (label, style)) in product(enumerate(_LINKS), _STYLES.items()):
            swept = [row for row in rows if (row["sweep"], row["link"]) == (name, link)]
            for axes, field in zip(column, ("round", "accuracy"), strict=True):
                # A stop that was not reached becomes NaN, and leaves a gap in its line.
                table = np.array([row[f"{stop}_{field}"] for row in swept], dtype=float).reshape(
                    len(values), -1
                )
                axes.plot(values, table.mean(axis=1), f"C{index}.{style}", label=f"{link}: {label}")
        column[1].set(xlabel=_LABELS[name], xscale="linear" if name == "users" else "log")
    grid[0, 0].set_ylabel("Stopping round")
    grid[1, 0].set_ylabel("Test accuracy at the stop (fraction)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _draw_example(curve: list[dict[str, Any]], stops: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle("10 users over ALOHA, $p_x$ = 0.8, $p_r$ = 0.2")
    titles = {"loss": "Training loss (nats)", "objective": "β × latency (s) + (1 − β) × loss (nats)"}
    for axes, (field, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.plot([row["round"] for row in curve], [row[field] for row in curve])
        for name, (label, style) in _STYLES.items():
            if stop := stops[f"{name}_round"]:
                axes.axvline(
                    stop, color="black", linestyle=style, linewidth=1, label=f"{label}: round {stop}"
                )
        axes.set(xlabel="Round", ylabel=title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
