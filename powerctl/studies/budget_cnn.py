"""The `budget` study for the CNN of Mahmoudi (2025) on Fashion-MNIST, with a free and a paid downlink."""

from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

import fl_core as fl
import powerctl as pc
from powerctl.links import Broadcast
from powerctl.studies import budget
from powerctl.studies._spending import (
    BEST_FIXED,
    PLAN,
    THESIS,
    Costs,
    Row,
    Trial,
    draw,
    fixed_allowances,
    summarize,
    where,
)
from powerctl.tables import track, write_csv

PIPELINES = {name: budget.PIPELINES[name] for name in (THESIS, "emq", "top-q", PLAN)}
PIPELINES |= fixed_allowances(0.02, 0.03, 0.05, 0.1, 0.3, 1, 2)
DOWNLINKS = ("free", "paid")
# The thesis's count for this model.
_CYCLES = 20_000


def run(
    out: Path,
    *,
    seed: int = 0,
    data: str = "/usr/share/datasets/fashion-mnist",
    drops: int = 3,
    users: int = 20,
    samples: int = 6000,
    target: float = 0.5,
    most_rounds: int = 150,
) -> list[Path]:
    """Train by AdaDelta on IID shards of the first `samples` images. A third as many test images are used."""
    try:
        from fl_core.torch_model import small_cnn
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error
    whole, tests = fl.load_data(data), samples // 3
    images = fl.Dataset(
        whole.features[:samples],
        whole.labels[:samples],
        whole.test_features[:tests],
        whole.test_labels[:tests],
    )
    runs: list[Row] = []
    curves: list[Row] = []
    for one in range(seed, seed + drops):
        radio, gains_db = pc.CellFree(), pc.deploy(users=users, seed=one).gains_db
        broadcast = Broadcast(radio.downlink(gains_db, ap_power=0.2))
        task = {"data": images, "model": small_cnn(images, one), "optimizer": fl.AdaDelta()}
        trial = Trial(radio.uplink(gains_db), target, most_rounds, seed=one, **task)
        for downlink, name in track(list(product(DOWNLINKS, PIPELINES)), f"Seed {one}"):
            costs = Costs(_CYCLES, downlink=broadcast if downlink == "paid" else None)
            outcome, curve = trial.outcome(PIPELINES[name], costs)
            labels = {"downlink": downlink, "pipeline": name, "seed": one}
            runs.append(labels | outcome)
            curves += [labels | point for point in curve]

    summary = [row for downlink in DOWNLINKS for row in summarize(runs, {"downlink": downlink})]
    written = [
        write_csv(out / "budget_cnn.csv", summary),
        write_csv(out / "budget_cnn_runs.csv", runs),
        write_csv(out / "budget_cnn_rounds.csv", curves),
    ]
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for column, downlink in zip(figure.subplots(2, 2, sharey="row").T, DOWNLINKS, strict=True):
        best = where(summary, downlink=downlink, pipeline=BEST_FIXED)[0]["allowance"]
        for axes, measure in zip(column, ("loss", "accuracy"), strict=True):
            draw(axes, where(curves, downlink=downlink), measure, best)
        column[0].set_title(f"A {downlink} downlink")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(out / "budget_cnn.png", dpi=100)
    return [*written, out / "budget_cnn.png"]
