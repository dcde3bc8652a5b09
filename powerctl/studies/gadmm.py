"""Error against energy for the ADMM family, on the diabetes regression (Park et al., Figures 2 to 5)."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

from fl_core import decentralized, load_data
from fl_core.decentralized import GADMM, AnalogADMM, GradientDescent, Layout, ServerADMM, Trace
from fl_core.decentralized.analog import bits_per_use
from powerctl.studies._trials import ACCURACY, Trials, first_at
from powerctl.tables import track, write_csv

_TARGET = 1e-4
_RHOS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)
_CENSORS = tuple(itertools.product((0.01, 0.1, 1), (0.9, 0.95, 0.98, 0.99, 0.995)))
_SNRS_DB = (40, 60, 80)

_REWIRING = ("GADMM", "D-GADMM", "Server ADMM")
_PANELS = (
    ("Quantization", "energy", ("GADMM", "Q-GADMM", "Gradient descent", "QGD")),
    ("Rewiring", "iteration", _REWIRING),
    ("Rewiring, hand-overs included", "energy", _REWIRING),
    ("Censoring", "energy", ("GGADMM", "C-GGADMM", "Q-GGADMM", "CQ-GGADMM")),
    (
        "Analog against digital at 80 dB",
        "channel_uses",
        ("Server ADMM", *(f"Analog, {db} dB" for db in _SNRS_DB)),
    ),
)
_AXES = {"energy": "Energy (J)", "iteration": "Iterations", "channel_uses": "Channel uses (symbols)"}

Runs = dict[str, tuple[Any, Trace]]


def run(out: Path, *, seed: int = 0, workers: int = 50, iterations: int = 6000) -> list[Path]:
    """Run every method to a relative error of 1e-4, each with the penalty and threshold that suit it best."""
    features, targets = map(scale, load_diabetes(return_X_y=True))
    parts = np.array_split(np.random.default_rng(seed).permutation(len(targets)), workers)
    layout = Layout.scatter(workers, seed=seed)
    shards = [(features[part], targets[part]) for part in parts]
    runs = _family(
        partial(decentralized.run, shards, seed=seed, layout=layout, tolerance=_TARGET), layout, iterations
    )

    curves = {name: _curve(method, trace) for name, (method, trace) in runs.items()}
    summary: list[dict[str, Any]] = [
        {
            "method": name,
            **{key: getattr(method, key, None) for key in ("rho", "censor")},
            "reached": bool(trace.errors[-1] <= _TARGET),
            **{column: values[-1].item() for column, values in curves[name].items()},
        }
        for name, (method, trace) in runs.items()
    ]
    rows = [
        {"method": name, **dict(zip(curve, values, strict=True))}
        for name, curve in curves.items()
        for values in zip(*(column.tolist() for column in curve.values()), strict=True)
    ]

    figure = Figure(figsize=(13, 7.5), layout="constrained")
    figure.suptitle(f"Least squares on the diabetes data, {workers} workers")
    for place, (title, cost, names) in enumerate(_PANELS, start=1):
        axes = figure.add_subplot(2, 3, place)
        for name in names:
            axes.loglog(curves[name][cost], curves[name]["error"], label=name)
        axes.set(title=title, xlabel=_AXES[cost], ylabel="Worst worker's relative error")
        axes.legend(loc="lower left")
    reached = [row for row in summary if row["reached"] and row["bits"]]
    axes = figure.add_subplot(2, 3, 6)
    axes.barh([row["method"] for row in reached], [1e6 * row["energy"] for row in reached], log=bool(reached))
    axes.set(title=f"Cost of an error of {_TARGET:g}", xlabel="Energy (µJ)")
    axes.invert_yaxis()
    figure.savefig(out / "gadmm.png", dpi=150)
    return [
        write_csv(out / "gadmm.csv", summary),
        write_csv(out / "gadmm_errors.csv", rows),
        out / "gadmm.png",
        *_network(out, seed),
    ]


def _network(out: Path, seed: int) -> list[Path]:
    """Stochastic analog ADMM on the digits, beside its digital twin (Figure 5b)."""
    digits, trials = load_data("digits"), Trials(seed, 3)
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for color, (name, digital) in enumerate([("Analog", False), ("Digital twin", True)]):
        for one in trials.seeds:
            trace = decentralized.train_network(digits, seed=one, digital=digital)
            percent = 100 * trace.accuracies
            uses = first_at(90, percent, trace.channel_uses)
            trials.add({"method": name}, one, accuracy=percent[-1], uses_to_90=uses)
            axes.semilogx(trace.channel_uses, percent, f"C{color}", label=name if one == seed else None)
    axes.set(
        title="An MLP on the digits: 10 workers, 40 dB, 3 seeds",
        xlabel=_AXES["channel_uses"],
        ylabel=ACCURACY,
    )
    axes.legend()
    figure.savefig(out / "gadmm_network.png", dpi=150)
    return [*trials.write(out, "gadmm_network"), out / "gadmm_network.png"]


def _family(fit: Callable[[Any, int], Trace], layout: Layout, iterations: int) -> Runs:
    runs: Runs = {}

    def keep_best(name: str, methods: Iterable[Any]) -> Any:
        """Of those that get nearest to the target, the one that spends least."""
        tried = [(method, fit(method, iterations)) for method in track(list(methods), name)]
        runs[name] = min(tried, key=lambda pair: (max(pair[1].errors[-1], _TARGET), pair[1].energy))
        return runs[name][0]

    chain = keep_best("GADMM", map(GADMM, _RHOS))
    keep_best("Q-GADMM", [replace(chain, bits=2)])
    keep_best("D-GADMM", (GADMM(rho, rewire_every=10) for rho in _RHOS))
    meshed = keep_best("GGADMM", (GADMM(rho, graph=_mesh(layout)) for rho in _RHOS))
    keep_best("Q-GGADMM", [replace(meshed, bits=2)])
    for name, bits in (("C-GGADMM", None), ("CQ-GGADMM", 2)):
        keep_best(name, (replace(meshed, bits=bits, censor=censor) for censor in _CENSORS))
    keep_best("Gradient descent", [GradientDescent()])
    keep_best("QGD", [GradientDescent(bits=2)])
    server = keep_best("Server ADMM", map(ServerADMM, _RHOS))
    for snr_db in _SNRS_DB:
        # At its noise floor it only wanders, so a few times the server's iterations show all there is.
        analog = AnalogADMM(server.rho, snr_db)
        runs[f"Analog, {snr_db} dB"] = analog, fit(analog, 4 * runs["Server ADMM"][1].iterations)
    return runs


def _mesh(layout: Layout) -> list[tuple[int, int]]:
    """The chain, and links from each worker to the three nearest of the other group."""
    workers = np.arange(len(layout.positions))
    edges = list(itertools.pairwise(workers.tolist()))
    for worker, position in enumerate(layout.positions):
        others = workers[(workers + worker) % 2 == 1]
        nearest = np.argsort(np.linalg.norm(layout.positions[others] - position, axis=1))[:3]
        edges += [(worker, other) for other in others[nearest].tolist()]
    return edges


def _curve(method: Any, trace: Trace) -> dict[str, Any]:
    """The error after each iteration, and the costs up to it."""
    numbers, bits = np.arange(1, trace.iterations + 1), trace.iteration_bits.cumsum()
    # Digital uploads take turns, at the ergodic capacity of a Rayleigh channel. Analog ones overlap.
    capacity = bits_per_use(max(_SNRS_DB))
    return {
        "iteration": numbers,
        "error": trace.errors,
        "messages": trace.iteration_messages.cumsum(),
        "bits": bits,
        "energy": trace.iteration_energy.cumsum(),
        "channel_uses": numbers * trace.optimum.size if isinstance(method, AnalogADMM) else bits / capacity,
    }
