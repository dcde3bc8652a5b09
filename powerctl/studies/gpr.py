"""Training loss under GPR-aided scheduling and its three baselines (Park et al., Figure 7)."""

from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fl_core as fl
from powerctl.links import ScheduledLink
from powerctl.tables import track, write_csv

_SCHEDULERS = {
    "gpr": "GPR-aided",
    "measured": "Measured channels",
    "proportional-fair": "Proportional fair",
    "ideal": "No limits",
}


def run(out: Path, *, seed: int = 0, data: str = "digits", seeds: int = 5, rounds: int = 100) -> list[Path]:
    """Train 20 users over 6 resource blocks, on equal IID shards and on unequal, skewed ones."""
    dataset = fl.load_data(data)
    splits: dict[str, fl.Dirichlet | None] = {"IID": None, "Dirichlet(0.3)": fl.Dirichlet(0.3)}
    runs: dict[tuple[str, str], list[fl.Run]] = {case: [] for case in product(splits, _SCHEDULERS)}
    for (split, scheduler), offset in track(
        list(product(runs, range(seeds))), "Training over scheduled blocks"
    ):
        link, budget = ScheduledLink(scheduler=scheduler), fl.Budget(rounds=rounds)
        trained = fl.train(
            dataset,
            split=splits[split] or "iid",
            optimizer=fl.SGD(),
            link=link,
            budget=budget,
            seed=seed + offset,
        )
        if trained.rounds < rounds:
            raise ValueError(f"the {scheduler} run on {data} ended early: {trained.message}")
        runs[split, scheduler].append(trained)

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = dict(zip(splits, figure.subplots(1, len(splits), sharey=True), strict=True))
    curves, summary = [], []
    for (split, scheduler), repeats in runs.items():
        losses = np.array([[past.loss for past in one.history] for one in repeats])
        history = [past for one in repeats for past in one.history]
        case = {"split": split, "scheduler": scheduler}
        curves += [
            {**case, "seed": seed + offset, "round": index + 1, "loss": float(loss)}
            for (offset, index), loss in np.ndenumerate(losses)
        ]
        summary.append(
            {
                **case,
                "mean_loss": float(losses[:, -1].mean()),
                "least_loss": float(losses[:, -1].min()),
                "greatest_loss": float(losses[:, -1].max()),
                "mean_accuracy": float(np.mean([one.accuracy for one in repeats])),
                "sent_per_round": float(np.mean([np.count_nonzero(past.bits) for past in history])),
                "delivered_per_round": float(np.mean([past.delivered.sum() for past in history])),
            }
        )
        axes, numbers = panels[split], np.arange(1, rounds + 1)
        axes.plot(numbers, losses.mean(axis=0), label=_SCHEDULERS[scheduler])
        axes.fill_between(numbers, losses.min(axis=0), losses.max(axis=0), alpha=0.15)
        axes.set(title=f"{split} shards: mean and range of {seeds} seeds", xlabel="Round")
    panels["IID"].set(ylabel="Training loss (nats)", yscale="log")
    panels["IID"].yaxis.set_major_formatter("{x:g}")
    panels["IID"].yaxis.set_minor_formatter("{x:.1g}")
    panels["IID"].legend()
    figure.savefig(out / "gpr.png", dpi=150)
    return [write_csv(out / "gpr.csv", summary), write_csv(out / "gpr_losses.csv", curves), out / "gpr.png"]
