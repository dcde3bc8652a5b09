"""The speed study's large jobs: sweeps as arrays, sparse networks, and peak memory."""

import math
import multiprocessing
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import powerctl as pc
from powerctl.studies._peers import batched_fixed_point
from powerctl.studies._policies import BUDGETS, PARAMETERS
from powerctl.studies._timing import TURNS, Row, ratios, seconds

BITS = 32 * PARAMETERS
_LAPACK = "one stacked numpy.linalg.solve"


def proven(answer: Any) -> Any:
    """A time counts only for answers that the judge has proven."""
    statuses = answer.statuses if isinstance(answer, pc.Results) else answer.status
    if not np.all(statuses == pc.Status.OPTIMAL):
        raise RuntimeError(f"a timed answer isn't optimal: {answer}")
    return answer


def drop(users: int, seed: int) -> pc.Uplink:
    return pc.CellFree().drop(users, aps=users * 4 // 5, seed=seed)


def battery_program(uplink: pc.Uplink) -> pc.Program:
    powers, rounds = pc.Powers(uplink), pc.Variable("rounds")
    latency = BITS / powers.rates
    return pc.maximize(rounds, {"time": rounds * latency <= 25, "battery": rounds * powers * latency <= 0.05})


def _lapack(stack: pc.Uplink) -> Callable[[], Any]:
    coupling, noise = stack.relative
    return partial(np.linalg.solve, np.eye(stack.users) - 0.1 * np.asarray(coupling), noise[..., None])


def sweeps(seed: int, count: int) -> Iterator[Row]:
    """`count` networks of 20 users, and ten times as many from a seed."""

    def label() -> Any:
        return pc.solve_many(pc.MaxMinRate(pc.CellFree().drop(seed=seed, count=10 * count))).powers

    stack = pc.CellFree().drop(seed=seed, count=count)
    problem, listed = (
        pc.MaxMinRate(stack),
        [pc.MaxRounds(one, BITS, **BUDGETS) for one in map(stack.__getitem__, range(count))],
    )
    ours, lapack = partial(pc.solve_many, problem), _lapack(stack)
    distance = abs(batched_fixed_point(stack) / proven(ours()).objectives - 1).max()
    proven(pc.solve_many(listed))
    races: list[tuple[str, Any, str, Any]] = [
        (f"{count} stacked MaxMinRate", ours, _LAPACK, lapack),
        (
            f"{count} stacked MaxMinRate",
            ours,
            "batched NumPy fixed point",
            partial(batched_fixed_point, stack),
        ),
        (f"A list of {count} MaxRounds", partial(pc.solve_many, listed), _LAPACK, lapack),
    ]
    for work, call, name, peer in races:
        row = ratios(work, name, [seconds(call, peer) for _ in range(TURNS)])
        yield row | ({"worst_distance": float(distance)} if peer is not lapack else {})
    many = _lapack(pc.CellFree().drop(seed=seed, count=10 * count))
    yield ratios(f"From a seed to {10 * count} labelled networks", _LAPACK, [seconds(label, many)])


def _sparse(users: int, seed: int) -> pc.MaxRounds:
    """At the default density, and with the default budget for each user."""
    uplink = pc.CellFree().drop(users, users * 4 // 5, 1000 * math.sqrt(users / 20), seed=seed, reach=800)
    return pc.MaxRounds(uplink, BITS, users / 20, 25)


def _solve_sparse(users: int, seed: int) -> None:
    proven(pc.solve(_sparse(users, seed)))


def _solve_batteries(users: int, seed: int) -> None:
    proven(pc.solve(battery_program(drop(users, seed))))


def sparse_networks(seed: int, users: int, drops: int) -> Iterator[Row]:
    times = []
    for problem in (_sparse(users, seed + index) for index in range(drops)):
        product = partial(problem.uplink.interference.__matmul__, problem.uplink.max_power)
        proven(pc.solve(problem))
        times.append(seconds(partial(pc.solve, problem), product))
    yield ratios(f"MaxRounds, {users} sparse users", "one product with the interference", times)
    times = [
        seconds(*(partial(_solve_sparse, size, seed + index) for size in (users, users // 10)))
        for index in range(drops)
    ]
    yield ratios(f"Building and solving {users} sparse users", "a tenth as many", times)


def peak_megabytes(seed: int, sparse_users: int, program_users: int) -> dict[str, float]:
    """Of a whole new process, the interpreter and its libraries included. Only Linux reports it."""
    jobs = {
        f"MB to build and solve {sparse_users} sparse users": partial(_solve_sparse, sparse_users, seed),
        f"MB to build and solve the battery program, {program_users} users": partial(
            _solve_batteries, program_users, seed
        ),
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return dict(zip(jobs, pool.map(_peak, jobs.values()), strict=True))


def _peak(job: Callable[[], None]) -> float:
    job()
    # getrusage would report the parent's peak, which a child inherits.
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else math.nan
