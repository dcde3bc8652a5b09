"""A local optimum of a form that isn't convex, through convex forms that touch it from above."""

import time
from collections.abc import Callable

import numpy as np

from problems.checks import Vector
from problems.language.form import EDGE, StandardForm

#: A backend's point for a convex form. It may raise RuntimeError or TimeoutError if it has none.
ConvexSolver = Callable[[StandardForm], Vector]

_MAX_STEPS = 300
# A row may be broken by this much, which is well inside what the judge allows.
_MET = 1e-7
_SETTLED = 1e-10


def local_optimum(
    form: StandardForm, solve: ConvexSolver, stop: float, start: Vector | None = None
) -> Vector:
    """From `start` or from full power. If no point that meets the rows is found, the nearest miss.

    `stop` is a reading of `time.perf_counter`.
    """
    if start is None:
        start = form.start()
        start[: form.users] = -np.log(form.network.loudness(np.ones(form.users))) if form.users else 0
    point, value, excess = _scored(form, start)
    for _ in range(_MAX_STEPS):
        if excess <= _MET or time.perf_counter() > stop:
            break
        trial, reached, missed = _scored(form, solve(form.convex_at(point).elastic())[:-1])
        if not missed < excess - _SETTLED:
            return point
        point, value, excess = trial, reached, missed
    anchor, stride = point, 0.0
    for _ in range(_MAX_STEPS):
        if time.perf_counter() > stop:
            break
        try:
            trial, reached, missed = _scored(form, solve(form.convex_at(anchor)))
        except (RuntimeError, TimeoutError):
            trial, reached, missed = point, value, np.inf
        gain = value - reached if missed <= _MET else 0.0
        if not (gain > _SETTLED or stride):
            return trial if gain > 0 else point
        # Any anchor gives a safe form. One ahead of the point speeds up a user that is slowly falling silent.
        stride = 2 * stride + 1 if gain > _SETTLED else 0.0
        before, (point, value) = point, (trial, reached) if gain > 0 else (point, value)
        anchor = np.clip(point + np.clip(min(stride, 3.0) * (point - before), -8, 8), -EDGE, form.ceiling)
    return point


def _scored(form: StandardForm, point: Vector) -> tuple[Vector, float, float]:
    """The point with its helpers tight, its objective, and its worst row."""
    point = form.tightened(np.clip(point, -EDGE, form.ceiling))
    rows = form.at(point).rows
    return point, float(rows[0]), float(rows[1:].max(initial=0))
