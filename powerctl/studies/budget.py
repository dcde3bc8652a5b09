"""The budget that takes a model to a target loss: the pipeline of Mahmoudi (2025) against the joint plan."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import fl_core as fl
import powerctl as pc
from powerctl.studies._spending import (
    BEST_FIXED,
    PLAN,
    THESIS,
    Costs,
    Pipeline,
    Row,
    Trial,
    draw,
    fixed_allowances,
    summarize,
    where,
)
from powerctl.tables import track, write_csv

OPTIMIZERS = {"sgd": fl.SGD(), "adadelta": fl.AdaDelta()}
SHARDS: dict[str, Any] = {"iid": "iid", "dirichlet": fl.Dirichlet(0.3)}
# From the thesis's pipeline to the plan one change at a time, then the plan less one of its parts.
PIPELINES = {
    THESIS: Pipeline(fl.EMQ(), error_feedback=False, policy="balanced-weight"),
    "emq, no feedback": Pipeline(fl.EMQ(), error_feedback=False),
    "emq": Pipeline(fl.EMQ()),
    "top-q": Pipeline(fl.TopQ(0.01)),
    **fixed_allowances(0.03, 0.04, 0.05, 0.08, 0.12, 0.2, 0.35, 0.6, 1),
    PLAN: Pipeline(fl.Fitted()),
    "plan, full power": Pipeline(fl.Fitted(), policy="full"),
    "plan, balanced-weight": Pipeline(fl.Fitted(), policy="balanced-weight"),
    "0.12, no feedback": Pipeline(fl.Fitted(0.12), error_feedback=False),
}


def run(
    out: Path,
    *,
    seed: int = 0,
    drops: int = 5,
    users: int = 20,
    target: float = 0.25,
    cycles: Sequence[float] = (200, 2000),
    most_rounds: int = 600,
) -> list[Path]:
    """Train ``MLP(32)`` on digits. Each of the `drops` seeds sets a network, the shards and the batches."""
    data = fl.load_data("digits")
    runs: list[Row] = []
    curves: list[Row] = []
    for optimizer, shards, one in track(
        list(product(OPTIMIZERS, SHARDS, range(seed, seed + drops))), "Training"
    ):
        task = {
            "data": data,
            "model": fl.MLP(32),
            "optimizer": OPTIMIZERS[optimizer],
            "split": SHARDS[shards],
        }
        trial = Trial(pc.CellFree().drop(users=users, seed=one), target, most_rounds, seed=one, **task)
        for load, batteries, name in product(cycles, (False, True), PIPELINES):
            labels = {"optimizer": optimizer, "shards": shards, "cycles": load, "batteries": batteries}
            labels |= {"pipeline": name, "seed": one}
            outcome, curve = trial.outcome(PIPELINES[name], Costs(load, batteries))
            runs.append(labels | outcome)
            curves += [labels | point for point in curve]

    settings = [
        {"optimizer": optimizer, "batteries": batteries, "cycles": load, "shards": shards}
        for optimizer, batteries, load, shards in product(OPTIMIZERS, (False, True), cycles, SHARDS)
    ]
    summary = [row for setting in settings for row in summarize(runs, setting)]
    written = [
        write_csv(out / "budget.csv", summary),
        write_csv(out / "budget_runs.csv", runs),
        write_csv(out / "budget_rounds.csv", curves),
    ]
    for measure, name in [("loss", "budget.png"), ("accuracy", "budget_accuracy.png")]:
        _figure(settings, summary, curves, measure).savefig(out / name, dpi=100)
        written.append(out / name)
    return written


def _figure(settings: list[Row], summary: list[Row], curves: list[Row], measure: str) -> Figure:
    figure = Figure(figsize=(14, 12), layout="constrained")
    grid = figure.subplots(4, len(settings) // 4, sharey=True, squeeze=False)
    for axes, setting in zip(grid.flat, settings, strict=True):
        best = where(summary, **setting, pipeline=BEST_FIXED)[0]["allowance"]
        draw(axes, where(curves, **setting), measure, best)
        title = "{optimizer}, {shards}, {cycles:,} cycles".format(**setting)
        axes.set_title(title + ", batteries" * setting["batteries"], fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
