"""The error of a sparse network's far field, against the dense network with the same gains and pilots."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import powerctl as pc
from powerctl.radio.deployment import Area
from powerctl.radio.sparse import FAR_FIELDS, far_gain, sparse_uplink
from powerctl.studies._policies import BUDGETS, PARAMETERS
from powerctl.tables import track, write_csv


def run(
    out: Path,
    *,
    seed: int = 0,
    drops: int = 5,
    users: int = 2000,
    reaches: tuple[float, ...] = (500, 800, 1600),
    large: int = 100_000,
) -> list[Path]:
    """Networks of the default density. One of `large` users, with no dense twin, compares the far fields."""
    radio, area = pc.CellFree(), _area(users)
    errors = defaultdict(list)
    for drop_seed in track(range(seed, seed + drops), "Solving each drop"):
        drop = pc.deploy(area.users, area.aps, area.side, seed=drop_seed)
        dense, pilot_index = _problems(radio.uplink(drop)), radio.assign_pilots(drop)
        optima = [_optimum(problem) for problem in dense]
        gains, metres = 10 ** (drop.gains_db / 10), drop.ap_height / np.tan(np.radians(drop.elevation_deg))
        for reach in reaches:
            near = csr_array(np.vstack([gains * (metres <= reach), np.ones(users)]).T)
            for far_field in FAR_FIELDS:
                sparse = sparse_uplink(radio, near.copy(), far_gain(area, reach), far_field, pilot_index)
                for problem, exact, optimum in zip(_problems(sparse), dense, optima, strict=True):
                    solution = pc.solve(problem).solution
                    claimed, achieved = (
                        problem.objective(solution),
                        exact.objective(exact.evaluate(solution.powers)),
                    )
                    errors[type(problem).__name__, reach, far_field].append(
                        [claimed / optimum, achieved / optimum]
                    )

    rows: list[dict[str, Any]] = []
    for (name, reach, far_field), ratios in sorted(errors.items()):
        claimed, achieved = (100 * (np.median(ratios, axis=0) - 1)).tolist()
        case = {"problem": name, "reach_m": reach, "far_field": far_field}
        rows.append(case | {"model_error_percent": claimed, "dense_error_percent": achieved})
    _figure(rows).savefig(out / "far_field.png", dpi=150)

    area, large_rows = _area(large), []
    for far_field in track(FAR_FIELDS, "Solving the large drop"):
        uplink = radio.drop(area.users, area.aps, area.side, seed=seed, reach=800, far_field=far_field)
        latency, rounds = map(_optimum, _problems(uplink))
        large_rows.append({"far_field": far_field, "least_latency_s": latency, "most_rounds": rounds})
    tables = [write_csv(out / "far_field.csv", rows), write_csv(out / "far_field_large.csv", large_rows)]
    return [*tables, out / "far_field.png"]


def _area(users: int) -> Area:
    return Area(users, users * 4 // 5, 1000 * math.sqrt(users / 20), "grid", pc.Propagation())


def _problems(uplink: pc.Uplink) -> list[pc.Problem[Any]]:
    bits, energy = 32 * PARAMETERS, BUDGETS["energy_budget"] * uplink.users / 20
    return [pc.MinMaxLatency(uplink, bits), pc.MaxRounds(uplink, bits, energy, BUDGETS["latency_budget"])]


def _optimum(problem: pc.Problem[Any]) -> float:
    return problem.objective(pc.solve(problem).solution)


def _figure(rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("MinMaxLatency", "MaxRounds"), strict=True):
        for far_field in FAR_FIELDS:
            line = [row for row in rows if (row["problem"], row["far_field"]) == (name, far_field)]
            reaches, errors = ([row[key] for row in line] for key in ("reach_m", "model_error_percent"))
            axes.plot(reaches, errors, marker="o", label=far_field)
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.set(title=name, xlabel="Reach (m)", ylabel="Sparse optimum over dense optimum (%)")
        axes.legend(title="Far field")
    return figure
