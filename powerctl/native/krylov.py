"""The frontier of a large network: Newton's method in log power, with one GMRES solve a step.

It needs only products with the coupling matrix, so it serves sparse networks too.
"""

import math
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from powerctl.compiled import kernel
from powerctl.native.deadline import sweep
from powerctl.native.frontier import RoundData, Survey, loudness, spread, survey
from powerctl.native.gmres import gmres
from problems.checks import Matrix, Vector
from problems.normalized import Normalized

_SWEEPS = 10
_MAX_STEPS = 100
_MAX_PRODUCTS = 100
_LONGEST_STEP = 3.0
# Single precision is used for a solve that needs no more than this accuracy.
_ROUGH = 1e-4
# This far from the answer, the next point's error still dwarfs that of single precision.
_FAR = 1e-2


class _Point(NamedTuple):
    fractions: Vector
    heard: Vector
    latency: Vector
    seen: Survey
    slack: float


class _Limit(NamedTuple):
    """A limit holds if ``held @ (change in log powers) + drift * (change in log slack) = room``."""

    room: float
    held: Vector
    drift: float = 0.0


@kernel
def _survey(data: RoundData, fractions: Vector, latency: Vector) -> tuple[float, ...]:
    """As a plain tuple, which may be handed to Python."""
    return survey(data, fractions, latency)[:]


class _Frontier:
    def __init__(self, network: Normalized, batteries: Matrix, shortest_round: float, seconds: float) -> None:
        self.stop, self.coupling = time.perf_counter() + seconds, network.coupling
        longest = float(network.compute_time.max())
        timing = longest, longest - network.compute_time, shortest_round - longest
        self.data = RoundData(
            network.noise,
            network.load,
            *timing,
            network.max_power,
            network.shared_limits,
            math.inf,
            0.0,
            batteries,
        )
        # A dense product waits for memory, so half the bytes take half the time.
        self.rough: Any = None if network.sparse else network.coupling.astype(np.float32)

    def late(self) -> bool:
        return time.perf_counter() > self.stop

    def _fits_single(self, fractions: Vector) -> bool:
        return self.rough is not None and fractions.min() > 1e-20

    def search(
        self, mean_power: float, compute_energy: float, gap: float, start: Vector | None = None
    ) -> _Point:
        """The point with the least affordable slack."""
        data = self.data._replace(mean_power=mean_power, compute_energy=compute_energy)
        fractions = np.ones(len(data.noise)) if start is None else start.copy()
        fractions /= max(loudness(data.shared_limits, fractions), 1)
        best, low, slack, apart = None, data.floor, math.inf, math.inf
        for step in range(_MAX_STEPS):
            sweeping = step < (_SWEEPS if start is None else 1)
            rough = (sweeping or apart > _FAR) and self._fits_single(fractions)
            latency = (
                (self.rough @ fractions.astype(np.float32)).astype(float)
                if rough
                else self.coupling @ fractions
            )
            heard = latency + data.noise
            seen = Survey(*_survey(data, fractions, latency))
            reached, before, apart = max(seen.last, seen.paid, data.floor), apart, spread(data, seen)
            point = _Point(fractions, heard, latency, seen, reached)
            if apart <= gap and not rough:
                return point
            best = point if best is None or reached <= best.slack else best
            if self.late() or not reached < math.inf:
                break
            if sweeping:
                fractions = fractions.copy()
                sweep(data, fractions, latency, reached)
                continue
            first = seen.first if seen.loudest >= 1 else min(seen.first, seen.paid)
            low = max(low, first * (1 - _ROUGH * rough))
            # Solving more exactly than Newton's own error, or than the gap needs, wastes products.
            accuracy = min(max(apart, 0.2 * gap / max(apart, gap)), 0.1)
            # Two rough steps cost less than an exact one, as long as they make progress.
            if self.rough is not None and apart < before / 10:
                accuracy = max(accuracy, _ROUGH)
            # Far from the answer, a long solve only finds a step that overshoots.
            most = max(8, step - _SWEEPS) if apart > 1e-2 else _MAX_PRODUCTS
            fractions, slack = self._newton(data, point, min(max(slack, low), reached), accuracy, most)
        assert best is not None
        return best

    def _newton(
        self, data: RoundData, point: _Point, slack: float, accuracy: float, most: int
    ) -> tuple[Vector, float]:
        """One step, with the powers' overall scale set by whichever limit is nearest."""
        lateness, limit = (
            np.log(point.latency / (slack + data.head_start)),
            _nearest(data, point.fractions, slack),
        )
        change, delay = self.linear_step(point, slack, lateness, limit, accuracy, most)
        slack *= math.exp(np.clip(delay, -_LONGEST_STEP, _LONGEST_STEP))
        resting = slack < data.floor
        if resting:
            slack = data.floor
            lateness = np.log(point.latency / (slack + data.head_start))
            change, _ = self.linear_step(point, slack, lateness, None, accuracy, most)
        fractions = point.fractions * np.exp(np.clip(change, -_LONGEST_STEP, _LONGEST_STEP))
        loudest = loudness(data.shared_limits, fractions)
        fractions /= loudest if loudest > 1 or not (resting or limit.drift) else 1
        return fractions, slack

    def linear_step(
        self, point: _Point, slack: float, lateness: Vector, limit: _Limit | None, accuracy: float, most: int
    ) -> tuple[Vector, float]:
        """The change in log powers, and the delay in log slack, that end `lateness` and meet the `limit`.

        Scaling all powers hardly moves the SINRs, so that direction is nearly singular. The delay takes its
        place among the unknowns. Without a limit there is no delay.
        """
        fractions, inverse, data = point.fractions, 1 / point.heard, self.data
        sinr, noise_share = fractions * inverse, data.noise * inverse
        inelasticity = (1 + sinr) * data.load / (point.latency * sinr)
        room, held, drift = limit or _Limit(0.0, np.zeros(len(sinr)))
        relief = inelasticity * slack / (slack + data.head_start) - drift * noise_share
        size = float(held @ relief) or 1.0
        arrays: Any = (
            fractions,
            inverse,
            held,
            relief / size - noise_share,
            inelasticity * lateness - room * noise_share,
        )
        single = accuracy >= _ROUGH and self._fits_single(fractions)
        coupling = self.rough if single else self.coupling
        inner, outer, row, column, wanted = (
            (array.astype(np.float32) for array in arrays) if single else arrays
        )

        def product(vector: Vector) -> Vector:
            out: Vector = coupling @ (inner * vector)
            out *= outer
            return vector - out + (row @ vector) * column  # type: ignore[no-any-return]

        solution = gmres(product, wanted, accuracy, most, self.stop).astype(np.float64, copy=False)
        along = float(held @ solution)
        return solution + (room - along - drift * along / size), along / size

    def energy_slope(self, point: _Point) -> float:
        """The derivative of the frontier's energy in the deadline."""
        watts, energy = self.data.max_power * point.fractions, point.seen.energy
        limit = _Limit(1.0, watts * point.latency / energy)
        _, delay = self.linear_step(point, point.slack, np.zeros(len(watts)), limit, 1e-12, 2 * _MAX_PRODUCTS)
        return float(energy / (point.slack * delay) + watts.sum())


def _nearest(data: RoundData, fractions: Vector, slack: float) -> _Limit:
    """Of the power limits and the budgets, the one that leaves the least room."""

    def alone(user: Any) -> Vector:
        return np.eye(1, len(fractions), int(user)).ravel()

    def budget(watts: Vector, joules: Vector, mean_power: float, computing: float) -> _Limit:
        energy = float(joules.sum())
        spare = (mean_power * (data.longest + slack) - computing) / energy
        # The logarithm is continued by a line, as the computation alone can overspend.
        room = math.log(spare) if spare > 0.5 else spare - 1.2
        return _Limit(room, joules / energy, slack * (float(watts.sum()) - mean_power) / energy or 1e-300)

    limits = [_Limit(-math.log(fractions.max()), alone(fractions.argmax()))]
    if len(data.shared_limits):
        shares = data.shared_limits[(data.shared_limits @ fractions).argmax()] * fractions
        limits.append(_Limit(-math.log(shares.sum()), shares / shares.sum()))
    watts = data.max_power * fractions
    joules = watts * (slack + data.head_start)
    if data.mean_power < math.inf:
        limits.append(budget(watts, joules, data.mean_power, data.compute_energy))
    if data.batteries.size:
        own_power, computing = data.batteries
        user = ((own_power * (data.longest + slack) - computing) / joules).argmin()
        limits.append(budget(watts * alone(user), joules * alone(user), own_power[user], computing[user]))
    return min(limits, key=lambda limit: limit.room)


def earliest_deadline(
    network: Normalized,
    batteries: Matrix,
    shortest_round: float,
    mean_power: float,
    compute_energy: float,
    gap: float,
    seconds: float,
) -> Vector:
    """As the dense kernel of this name."""
    return (
        _Frontier(network, batteries, shortest_round, seconds)
        .search(mean_power, compute_energy, gap)
        .fractions
    )


def best_trade_off(
    network: Normalized,
    batteries: Matrix,
    shortest_round: float,
    energy_weight: float,
    latency_weight: float,
    gap: float,
    seconds: float,
) -> Vector:
    """As the dense kernel of this name. It moves along the frontier by the mean power."""
    frontier = _Frontier(network, batteries, shortest_round, seconds)
    longest, gap = frontier.data.longest, max(1e-3 * gap, 1e-13)
    fastest = frontier.search(math.inf, 0.0, gap)
    visited: dict[float, tuple[_Point, float]] = {}

    def value(point: _Point) -> float:
        return energy_weight * point.seen.energy + latency_weight * (longest + point.slack)

    def slope(log_power: float) -> float:
        if log_power not in visited:
            point = fastest
            if visited:
                nearest = visited[min(visited, key=lambda known: abs(known - log_power))][0]
                point = frontier.search(math.exp(log_power), 0.0, gap, nearest.fractions)
            if frontier.late():
                raise TimeoutError
            visited[log_power] = point, latency_weight + energy_weight * frontier.energy_slope(point)
        return visited[log_power][1]

    loud = quiet = math.log(fastest.seen.energy / (longest + fastest.slack))
    with suppress(TimeoutError):
        while slope(quiet) < 0:
            loud, quiet = quiet, quiet - 1.5
        if quiet < loud:
            return visited[brentq(slope, quiet, loud, xtol=1e-11, disp=False)][0].fractions
    return min([fastest, *(point for point, _ in visited.values())], key=value).fractions
