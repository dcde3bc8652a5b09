"""Split learning's modes, and tripartite learning beside synchronous SGD (Park et al., Figures 12 and 13)."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import fl_core as fl
from fl_core.arrays import FloatArray
from fl_core.schemes.split import MODES
from powerctl.links import OfdmaLink
from powerctl.studies._trials import ACCURACY, Measures, Trials, first_at

USERS = 4
SPLITS = ("iid", "sorted")
LINK = OfdmaLink(error_probability=1e-5)
BATCHES = (2, 8, 32)
_GOAL = 90


class _DrawnMLP(fl.MLP):
    """Starts as a split network does, with every layer drawn at random."""

    def initial(self, data: fl.Dataset, rng: np.random.Generator) -> FloatArray:
        return self.layers(data).initial(rng)


def synchronous_sgd(data: fl.Dataset, steps: int, local_steps: int = 1, **options: Any) -> fl.Run:
    """`Tripartite`'s network and steps, unsplit. With more `local_steps` in a round, this is FedAvg."""
    model = _DrawnMLP(fl.Tripartite().default_model().hidden)
    optimizer = fl.SGD(min(fl.Tripartite.top_rate, model.learning_rate(data)), steps=local_steps)
    budget = fl.Budget(rounds=steps // local_steps)
    every = max(1, 10 // local_steps)
    return fl.train(
        data, users=USERS, model=model, optimizer=optimizer, budget=budget, evaluate_every=every, **options
    )


def run(out: Path, *, seed: int = 0, data: str = "digits", seeds: int = 3, rounds: int = 200) -> list[Path]:
    """Train by each mode for `rounds` rounds on an OFDMA cell. Tripartite learning takes twice the steps."""
    dataset = fl.load_data(data)
    modes, batches, tripartite = (Trials(seed, seeds) for _ in range(3))
    figure = Figure(figsize=(12, 8.5), layout="constrained")
    by_time, by_bits = figure.subplots(2, 2, sharey=True)

    def fit(count: int, users: int = USERS, **options: Any) -> Callable[..., fl.Run]:
        return partial(fl.train, dataset, users=users, link=LINK, budget=fl.Budget(rounds=count), **options)

    drawn = {mode: fit(rounds, scheme=fl.SplitLearning(mode)) for mode in MODES}
    for name, scheme in [("FedAvg", fl.FedAvg()), ("FD", fl.FD())]:
        drawn[name] = fit(max(1, rounds // 10), scheme=scheme, model=fl.MLP(32), optimizer=fl.SGD(steps=20))
    listed = {
        "average, 5 times the rounds": fit(5 * rounds, scheme=fl.SplitLearning("average")),
        **{
            f"{mode}, 10 users": fit(rounds, 10, scheme=fl.SplitLearning(mode))
            for mode in ("stack", "average", "pairs")
        },
        "stack, 10 users, no sync": fit(rounds, 10, scheme=fl.SplitLearning(sync=rounds + 1)),
    }
    deep: dict[str, Callable[..., fl.Run]] = {
        "Tripartite": fit(4 * rounds, scheme=fl.Tripartite()),
        "Synchronous SGD": partial(synchronous_sgd, dataset, 2 * rounds, link=LINK),
        "FedAvg, 10 steps a round": partial(synchronous_sgd, dataset, 2 * rounds, 10, link=LINK),
    }
    for split, upper, lower in zip(SPLITS, by_time, by_bits, strict=True):
        for trials, cases, axes, cost in [
            (modes, drawn, upper, "ms"),
            (modes, listed, None, ""),
            (tripartite, deep, lower, "mbit"),
        ]:
            for name, train in cases.items():
                curve = partial(_draw, axes, name, cost) if axes else None
                trials.repeat(
                    partial(_measure, partial(train, split=split), seed, curve), split=split, method=name
                )
        upper.set(title=f"Split learning's modes, {split} shards", xlabel="Time on the uplink (ms)")
        lower.set(title=f"Tripartite learning, {split} shards", xlabel="Uploads of all users (Mbit)")
    for batch in BATCHES:
        # Every batch size sees the same samples in all, and between two syncs.
        scheme = fl.SplitLearning(learning_rate=0.1, batch=batch, sync=320 // batch)
        train = fit(64 * rounds // 5 // batch, scheme=scheme, evaluate_every=scheme.sync)
        batches.repeat(partial(_measure, train, seed, None), batch=batch)

    for axes in (by_time[0], by_bits[0]):
        axes.set_ylabel(ACCURACY)
        axes.legend(loc="lower left")
    figure.suptitle(f"Split learning with {USERS} users on an OFDMA cell, seed {seed}")
    figure.savefig(out / "split.png", dpi=150)
    tables = {"split": modes, "split_batches": batches, "tripartite": tripartite}
    return [*(path for name, table in tables.items() for path in table.write(out, name)), out / "split.png"]


Curves = dict[str, FloatArray]


def _measure(
    train: Callable[..., fl.Run], first_seed: int, draw: Callable[[Curves], None] | None, seed: int
) -> Measures:
    done = train(seed=seed)
    curves = {
        "accuracy": np.array([100 * past.accuracy for past in done.history]),
        "ms": 1e3 * np.cumsum([past.latency for past in done.history]),
        "mbit": np.cumsum([past.bits.sum() for past in done.history]) / 1e6,
    }
    if draw and seed == first_seed:
        draw(curves)
    reached = {
        f"{cost}_to_{_GOAL}": first_at(_GOAL, curves["accuracy"], curves[cost]) for cost in ("ms", "mbit")
    }
    return {"accuracy": 100 * done.accuracy, "ms": 1e3 * done.latency, "mbit": done.bits / 1e6, **reached}


def _draw(axes: Axes, name: str, cost: str, curves: Curves) -> None:
    measured = ~np.isnan(curves["accuracy"])
    axes.semilogx(curves[cost][measured], curves["accuracy"][measured], label=name)
