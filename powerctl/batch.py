"""Many problems at once: stacked on this machine's cores, or in chunks on any executor."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from powerctl.backend import Backend, BackendError, Limits
from powerctl.catalog import ENTRIES, NATIVE, choose
from powerctl.result import Result, Status
from powerctl.solve import attempt, checked_limits, graded
from problems import PowerProblem, Problem
from problems.stacking import stack, unstack

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_STACKING = {entry.kind for entry in ENTRIES if entry.stacks}
# Past this many users, a problem's own work dwarfs what stacking saves.
_MOST_STACKED_USERS = 100
# Matrix entries in one stack: few enough to stay in cache, and to bound the memory.
_STACK_ENTRIES = 200_000


def solve_many(
    problems: Iterable[Problem[Any]],
    backend: str | Backend = "native",
    executor: Executor | None = None,
    *,
    tolerance: float = 1e-6,
    time_limit: float | None = None,
) -> list[Result]:
    """One result per problem, in order. An infeasible or failed problem is a row, not an exception.

    The native backend uses all cores, and stacks problems of one kind and size; their `seconds` is then the
    stack's mean. An `executor` gets the problems in chunks. `time_limit` applies to each problem. A backend
    that doesn't fit one of the problems is refused before any is solved.
    """
    problems, limits = list(problems), checked_limits(tolerance, time_limit)
    for problem in problems:
        choose(problem, backend, limits)
    if executor is None:
        return _solve_here(problems, backend, limits, os.cpu_count() or 1)
    work = partial(_solve_here, backend=backend, limits=limits, threads=1)
    return list(in_chunks(work, problems, executor))


def in_chunks(
    work: Callable[[Sequence[Item]], list[Answer]], items: Sequence[Item], executor: Executor
) -> Iterator[Answer]:
    """The answers of `work` on slices of `items`, in order."""
    # An executor doesn't tell its size. The root gives many workers a share, and long lists long chunks.
    size = max(1, math.isqrt(len(items)))
    futures = [executor.submit(work, items[start : start + size]) for start in range(0, len(items), size)]
    try:
        for future in futures:
            yield from future.result()
    finally:
        for future in futures:
            future.cancel()


def _solve_here(
    problems: Sequence[Problem[Any]], backend: str | Backend, limits: Limits, threads: int
) -> list[Result]:
    if backend != "native":
        return [_row(problem, choose(problem, backend, limits), limits) for problem in problems]

    def run(indices: list[int]) -> list[Result]:
        alike = [problems[index] for index in indices]
        return (len(alike) > 1 and _stacked(alike, limits)) or [_row(one, NATIVE, limits) for one in alike]

    batches = list(_batches(problems))
    results: list[Any] = [None] * len(problems)
    pool = ThreadPoolExecutor(threads)
    try:
        answers = pool.map(run, batches) if threads > 1 and len(batches) > 1 else map(run, batches)
        for indices, answer in zip(batches, answers, strict=True):
            for index, result in zip(indices, answer, strict=True):
                results[index] = result
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _batches(problems: Sequence[Problem[Any]]) -> Iterator[list[int]]:
    """Indices that are solved together."""
    groups: dict[tuple[type, int, int], list[int]] = defaultdict(list)
    for index, problem in enumerate(problems):
        if type(problem) in _STACKING:
            network = problem.normalized  # type: ignore[attr-defined]
            groups[type(problem), len(network.active), len(network.noise)].append(index)
        else:
            yield [index]
    for (_, users, _), indices in groups.items():
        size = 1 if users > _MOST_STACKED_USERS else min(_STACK_ENTRIES // users**2, 1000)
        yield from (indices[start : start + size] for start in range(0, len(indices), size))


def _row(problem: Problem[Any], backend: Backend, limits: Limits) -> Result:
    try:
        return attempt(problem, backend, limits)
    except BackendError as refusal:  # A size limit that only the method itself knows.
        return Result(type(problem), backend.name, Status.FAILED, 0.0, message=str(refusal))


def _stacked(problems: Sequence[Any], limits: Limits) -> list[Result] | None:
    """Solve and judge a stack in one pass each. None if an answer is not valid, and needs its message."""
    kind = type(problems[0])
    stacked: PowerProblem[Any] = stack(problems)
    method, start = NATIVE.method(kind), perf_counter()
    try:
        points, bounds = method(stacked, limits)
        seconds = (perf_counter() - start) / len(problems)
        solution = stacked.evaluate(points)
    except ValueError:
        return None
    objectives, scales = np.asarray(stacked.objective(solution)), stacked.gap_scale(solution)
    if stacked.violation(solution) or not np.isfinite(objectives).all():
        return None
    columns = objectives.tolist(), bounds.tolist(), np.broadcast_to(np.array(scales), len(problems)).tolist()
    return list(map(partial(graded, kind, NATIVE.name, limits, seconds), unstack(solution), *columns))
