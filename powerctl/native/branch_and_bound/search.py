"""The greatest weighted sum of rates under convex constraints, by branch and bound."""

import heapq
import math
import time
from collections.abc import Callable

import numpy as np

from powerctl.backend import Candidate, Limits
from powerctl.native.branch_and_bound.branching import expand, shrink
from powerctl.native.branch_and_bound.relaxation import relax
from powerctl.native.branch_and_bound.task import SumRate, task_of
from powerctl.native.methods import max_sum_rate
from powerctl.native.programs import general
from powerctl.searches.programs import dense_form
from problems import MaxSumRate, Program
from problems.checks import Vector
from problems.language.form import EDGE

DEFAULT_SECONDS = 60.0
# Past this many bytes of open nodes, the less promising half is given up, and its bound stays in the gap.
_MOST_BYTES = 500e6


def greatest_sum_rate(problem: MaxSumRate | Program, limits: Limits) -> Candidate:
    """The search starts from the native solver's local optimum."""
    program = problem if isinstance(problem, Program) else problem.statement
    form = dense_form(program)
    task, unit = task_of(form)
    # On first use this compiles, which mustn't take the search's time.
    expand(task, np.empty((0, 0)), np.empty(0), 0.0, np.empty((0, 0)))
    seconds = DEFAULT_SECONDS if limits.seconds == math.inf else limits.seconds
    stop = time.perf_counter() + seconds
    native: Callable[..., Candidate] = general if isinstance(problem, Program) else max_sum_rate
    local = native(problem, Limits(limits.tolerance, seconds / 2))
    solution = program.evaluate(local.point)
    valid = not program.violation(solution)
    if not valid and local.certificate and local.certificate.refutation(problem):
        return Candidate(local.point, local.certificate)
    start = float(task.weights @ np.log1p(solution.sinr[form.network.active])) if valid else 0.0
    best = np.append(program.logarithms(solution), start)
    # Aiming a little under the tolerance leaves the judge room for its own rounding.
    gap = min(max(0.9 * limits.tolerance, limits.tolerance - 1e-4), 0.999)
    bound = search(task, best, gap / (1 - gap), stop) * unit * (1 + 1e-12)
    if not best[-1]:
        return Candidate(local.point)
    point = local.point
    if best[-1] > start:
        point = program.point(best[:-1])
        point["powers"][form.network.active] *= task.needed | (best[: form.users] > -EDGE)
    return Candidate(point, bound=bound if program.maximize else 1 / bound)


def search(task: SumRate, best: Vector, tolerance: float, stop: float) -> float:
    """Improve `best`, which is a point and then its sum, and return a bound. The best bound goes first."""
    top = task.upper[: len(task.noise)] - np.log(task.noise) + 1e-11
    alone = float(task.weights @ np.log1p(1 / (task.own + np.exp(-top))))
    root = np.r_[task.least_levels, top, best[:-1], alone]
    # Enough nodes for a call to cost little, and few enough for the clock and Ctrl-C to be heard.
    batch = min(32, 1 + 1_000_000 // (len(best) ** 3 + len(task.rows.atoms) * len(best)))
    children, most = np.empty((2 * batch, len(root))), int(_MOST_BYTES / (root.nbytes + 150))
    heap, settled = [(-alone, root.tobytes())], 0.0
    while heap and -heap[0][0] > max(best[-1] * (1 + tolerance), settled) and time.perf_counter() < stop:
        taken = [heapq.heappop(heap)[1] for _ in range(min(batch, 1 + len(heap) // 8))]
        nodes, before = np.frombuffer(bytearray().join(taken)).reshape(len(taken), -1), best[-1]
        count, bound = expand(task, nodes, best, tolerance, children)
        settled = max(settled, bound)
        for child in children[:count]:
            heapq.heappush(heap, (-child.item(-1), child.tobytes()))
        if best[-1] > before * (1 + tolerance):
            _climb(task, best, stop)
        if len(heap) > most:
            heap.sort()
            settled = max(settled, -heap[most // 2][0])
            del heap[most // 2 :]
    return float(max(best[-1], settled, -heap[0][0] if heap else 0.0))


def _climb(task: SumRate, best: Vector, stop: float) -> None:
    """Take `best` to a local optimum, through relaxations on ever smaller boxes around it."""
    users, reach = len(task.noise), 0.5
    floor, found = np.empty(len(task.lower)), np.zeros((3, users))
    for _ in range(100):
        if reach < 1e-4 or time.perf_counter() > stop:
            return
        point = best[:-1].copy()
        levels = point[:users] - np.log(task.cross @ np.exp(point[:users]) + task.noise)
        levels[point[:users] <= -EDGE] = -np.inf
        box = np.maximum([levels - reach, np.maximum(levels, -EDGE) + reach], task.least_levels)
        value = -math.inf
        if shrink(task, box, floor):
            _, value = relax(task, box, floor, point, 0.01 * best[-1], 0.0, 1e-9 * best[-1], found)
        reach = reach if value > best[-1] * (1 + 1e-9) else reach / 4
        if value > best[-1]:
            best[:-1], best[-1] = point, value
