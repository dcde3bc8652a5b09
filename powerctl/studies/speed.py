"""The public calls beside their peers: in one process, warm, at equal accuracy, on default drops."""

import math
import subprocess
import sys
import timeit
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import powerctl as pc
from powerctl.studies._instances import achieved, unequal_bits
from powerctl.studies._peers import fixed_point, linprog_bisection
from powerctl.studies._policies import BUDGETS, PARAMETERS
from powerctl.tables import track, write_csv

Row = dict[str, Any]
#: Solves a problem, and returns a result or the objective.
Solver = Callable[[Any], Any]

_BITS = 32 * PARAMETERS
_TURNS = 3
# A backend that takes longer than this is left out of the larger sizes.
_PATIENCE = 1.0
_MOST_PEER_USERS = 500


def run(
    out: Path,
    *,
    seed: int = 0,
    drops: int = 20,
    batch: int = 10_000,
    large: int = 2000,
    sizes: Sequence[int] = (5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000),
) -> list[Path]:
    """Time `drops` networks of 20 users, a `batch` of them, some of `large` users, and one of each size."""
    ratios = [_race(*race) for race in track(_races(seed, drops, large), "Racing", total=6)]
    ratios.append(_batch(seed, batch))
    scaling = list(_scaling(seed, sizes))
    native = [row for row in scaling if row["backend"] == "native" and 10 * row["users"] >= max(sizes)]
    users, seconds = np.log([(row["users"], row["seconds"]) for row in native]).T
    exponent = np.polyfit(users, seconds, 1)[0]
    others = {
        f"Exponent of native's time, {native[0]['users']} to {native[-1]['users']} users": exponent,
        f"Copies of the matrix that building and solving add, {large} users": _copies(_drop(large, seed)),
        "Seconds for powerctl solve": _shell("solve"),
        "Seconds for powerctl --help": _shell("--help"),
    }
    _draw(scaling).savefig(out / "speed.png", dpi=150)
    return [
        write_csv(out / "speed.csv", ratios),
        write_csv(out / "speed_users.csv", scaling),
        write_csv(
            out / "speed_other.csv", [{"what": what, "value": value} for what, value in others.items()]
        ),
        out / "speed.png",
    ]


def _drop(users: int, seed: int) -> pc.Uplink:
    return pc.CellFree().drop(users, aps=users * 4 // 5, seed=seed)


def _unequal(uplink: pc.Uplink, seed: int) -> pc.MinMaxLatency:
    return pc.MinMaxLatency(uplink, unequal_bits(uplink.users, np.random.default_rng(seed)))


def _races(seed: int, drops: int, large: int) -> Iterator[tuple[str, Sequence[Any], str, Solver]]:
    """What is solved, its instances, and the peer's name and function."""

    def on(backend: str) -> tuple[str, Solver]:
        return backend, partial(pc.solve, backend=backend)

    uplinks = [_drop(20, seed + index) for index in range(drops)]
    unequal = [_unequal(uplink, seed + index) for index, uplink in enumerate(uplinks)]
    yield "MinMaxLatency", unequal, "bisection over linprog", linprog_bisection
    equal = [pc.MinMaxLatency(uplink, _BITS) for uplink in uplinks]
    yield "MinMaxLatency, equal bits", equal, "NumPy fixed point", fixed_point
    yield "MaxRounds", [pc.MaxRounds(uplink, _BITS, **BUDGETS) for uplink in uplinks], *on("cvxpy:clarabel")
    weighted = [pc.WeightedEnergyLatency(uplink, _BITS, 1, 0.01) for uplink in uplinks]
    yield "WeightedEnergyLatency", weighted, *on("scipy")
    balanced = [pc.BalancedWeight(uplink, _BITS, **BUDGETS) for uplink in uplinks]
    yield "BalancedWeight", balanced, *on("reference")
    crowds = [pc.MinMaxLatency(_drop(large, seed + index), _BITS) for index in range(math.ceil(drops / 4))]
    yield f"MinMaxLatency, {large} users", crowds, "NumPy fixed point", fixed_point


def _seconds(*calls: Callable[[], object]) -> list[float]:
    """Each warm call's best time. They take turns, so that all meet the same load on the machine."""
    counts = [max(1, round(0.01 / timeit.timeit(call, number=1))) for call in calls]
    turns = [
        [timeit.timeit(call, number=count) / count for call, count in zip(calls, counts, strict=True)]
        for _ in range(_TURNS)
    ]
    return [min(times) for times in zip(*turns, strict=True)]


def _value(answer: Any) -> float:
    return achieved(answer) if isinstance(answer, pc.Result) else float(answer)


def _race(work: str, problems: Sequence[Any], name: str, peer: Solver) -> Row:
    times, distances = [], []
    for problem in problems:
        distances.append(abs(_value(peer(problem)) / _value(pc.solve(problem)) - 1))
        times.append(_seconds(partial(pc.solve, problem), partial(peer, problem)))
    return _ratios(work, name, times) | {"worst_distance": max(distances)}


def _ratios(work: str, peer: str, times: Sequence[Sequence[float]]) -> Row:
    ours, theirs = np.transpose(times)
    least, median, most = np.quantile(theirs / ours, [0, 0.5, 1]).tolist()
    seconds = {"seconds": float(np.median(ours)), "peer_seconds": float(np.median(theirs))}
    return {"work": work, "peer": peer, **seconds, "times_faster": median, "least": least, "most": most}


def _batch(seed: int, count: int) -> Row:
    problems = [pc.MaxRounds(_drop(20, seed + index), _BITS, **BUDGETS) for index in range(count)]
    networks = [problem.normalized for problem in problems]
    matrices = np.eye(20) - 0.1 * np.array([network.coupling for network in networks])
    noise = np.array([network.noise for network in networks])[..., None]
    pc.solve_many(problems)
    calls = partial(pc.solve_many, problems), partial(np.linalg.solve, matrices, noise)
    times = [_seconds(*calls) for _ in range(_TURNS)]
    return _ratios(f"solve_many, {count} MaxRounds", "one stacked numpy.linalg.solve", times)


def _scaling(seed: int, sizes: Sequence[int]) -> Iterator[Row]:
    """MinMaxLatency, which every general backend solves, with four access points to five users."""
    racing = pc.backends(pc.MinMaxLatency)
    for backend in racing:
        pc.solve_many([_unequal(_drop(5, seed), seed)], backend)
    for users in track(sizes, "Growing the network"):
        problem = _unequal(_drop(users, seed), seed)
        for backend in list(racing):
            (result,) = pc.solve_many([problem], backend)
            seconds = result.seconds
            if backend == "native" or (seconds < _PATIENCE and result.solution is not None):
                (seconds,) = _seconds(partial(pc.solve, problem, backend))
            if backend != "native" and (seconds > _PATIENCE or users >= _MOST_PEER_USERS):
                racing.remove(backend)
            yield {"backend": backend, "users": users, "status": result.status, "seconds": seconds}


def _copies(uplink: pc.Uplink) -> float:
    tracemalloc.start()
    try:
        pc.solve(pc.MinMaxLatency(uplink, _BITS))
        return tracemalloc.get_traced_memory()[1] / uplink.interference.nbytes
    finally:
        tracemalloc.stop()


def _shell(argument: str) -> float:
    command = [sys.executable, "-m", "powerctl", argument]
    return _seconds(partial(subprocess.run, command, check=True, capture_output=True))[0]


def _draw(scaling: list[Row]) -> Figure:
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for backend in dict.fromkeys(row["backend"] for row in scaling):
        points = [(row["users"], row["seconds"]) for row in scaling if row["backend"] == backend]
        style: Row = {"color": "black", "linewidth": 2.5} if backend == "native" else {}
        axes.loglog(*zip(*points, strict=True), marker="o", markersize=3.5, label=backend, **style)
    axes.set(xlabel="Users", ylabel="Time to solve (s)", title="MinMaxLatency")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure
