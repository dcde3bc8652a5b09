"""The frontier of a large network: Newton's method in log power, with one GMRES solve a step.

It needs only products with the coupling matrix, and proves its bounds as the dense kernels do.
"""

import math
import time
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, gmres

from powerctl.native.deadline import sweep
from powerctl.native.frontier import bracket, head_starts, time_uploads
from powerctl.native.straggler import Tangent, tangent_bound
from problems.checks import Vector
from problems.normalized import Normalized

_SWEEPS = 10
_MAX_STEPS = 70
_MAX_PRODUCTS = 200
_LONGEST_STEP = 3.0

#: A GMRES solve's relative accuracy, and the most products that it may use.
_Effort: TypeAlias = tuple[float, int]


class Stalled(Exception):
    """The iteration did not close its gap, so the dense kernel has to."""


class _Point(NamedTuple):
    fractions: Vector
    heard: Vector
    latency: Vector
    energy: float
    slack: float


class _Frontier:
    def __init__(self, network: Normalized, seconds: float) -> None:
        self.network = network
        self.stop = time.perf_counter() + seconds
        self.longest, self.head_start = head_starts(network.compute_time)
        self.floor = network.shortest_round - self.longest

    def late(self) -> bool:
        return time.perf_counter() > self.stop

    def search(
        self, mean_power: float, compute_energy: float, gap: float, start: Vector | None = None
    ) -> tuple[_Point, float]:
        """The point with the least affordable slack, and a lower bound on that slack."""
        network, low, slack = self.network, self.floor, math.inf
        fractions = np.ones(network.users) if start is None else start.copy()
        per_user = network.noise, network.load, self.head_start, network.max_power
        best = None
        for step in range(_MAX_STEPS):
            latency = network.coupling @ fractions
            heard = latency + network.noise
            first, last, energy, loudest = time_uploads(fractions, *per_user, latency)
            paid = (energy + compute_energy) / mean_power - self.longest
            proven, reached = bracket(first, last, paid, loudest)
            if not self.floor < reached < math.inf:
                break
            point, low = _Point(fractions.copy(), heard, latency, energy, reached), max(low, proven)
            spread = (reached - min(low, first)) / (self.longest + reached)
            if spread <= gap:
                return point, low
            best = point if best is None or reached < best.slack else best
            if self.late():
                return best, low
            if step < (_SWEEPS if start is None else 1):
                joules = mean_power * (self.longest + reached) - compute_energy
                sweep(fractions, latency, self.head_start, network.max_power, reached, joules)
            else:
                # Solving more exactly than Newton's own error, or than the gap needs, wastes products.
                accuracy = min(max(spread, 0.2 * gap / spread), 0.1)
                # Far from the answer, a long solve only finds a step that overshoots.
                effort = accuracy, max(8, step - _SWEEPS) if spread > 1e-2 else _MAX_PRODUCTS
                slack = min(max(slack, low), reached)
                fractions, slack = self._newton(point, slack, mean_power, compute_energy, effort)
        raise Stalled

    def _newton(
        self, point: _Point, slack: float, mean_power: float, compute_energy: float, effort: _Effort
    ) -> tuple[Vector, float]:
        """One step, with the powers' overall scale set by whichever limit is nearer."""
        fractions, uploads = point.fractions, slack + self.head_start
        watts, loudest = self.network.max_power * fractions, int(fractions.argmax())
        energy = float(watts @ uploads)
        spare = (mean_power * (self.longest + slack) - compute_energy) / energy
        pinned = spare * fractions[loudest] >= 1
        if pinned:
            limit = np.eye(1, len(watts), loudest)[0], 0.0, -math.log(fractions[loudest])
        else:
            scale = math.log(spare) if spare > 0.5 else spare - 1.2
            limit = watts * uploads / energy, slack * (watts.sum() - mean_power) / energy, scale
        change, delay = self._linear_step(point, slack, np.log(point.latency / uploads), *limit, effort)
        fractions = fractions * np.exp(np.clip(change, -_LONGEST_STEP, _LONGEST_STEP))
        fractions /= fractions.max() if pinned else max(fractions.max(), 1)
        return fractions, slack * math.exp(np.clip(delay, -_LONGEST_STEP, _LONGEST_STEP))

    def _linear_step(
        self,
        point: _Point,
        slack: float,
        lateness: Vector,
        held: Vector,
        drift: float,
        scale: float,
        effort: _Effort,
    ) -> tuple[Vector, float]:
        """The change in log powers and delay in log slack, with ``held @ change + drift * delay = scale``.

        Scaling all powers hardly moves the SINRs, so that direction is nearly singular. The delay takes its
        place among the unknowns.
        """
        coupling, fractions, heard = self.network.coupling, point.fractions, point.heard
        sinr, noise_share = fractions / heard, self.network.noise / heard
        inelasticity = (1 + sinr) * np.log1p(sinr) / sinr
        relief = inelasticity * slack / (slack + self.head_start) - drift * noise_share
        size = float(held @ relief)
        column = relief / size - noise_share

        def product(vector: Vector) -> Vector:
            return vector - coupling @ (fractions * vector) / heard + (held @ vector) * column

        operator = LinearOperator(coupling.shape, product, dtype=float)
        wanted = inelasticity * lateness - scale * noise_share
        solution, unfinished = gmres(operator, wanted, rtol=effort[0], restart=effort[1], maxiter=1)
        if unfinished and effort[1] == _MAX_PRODUCTS:
            raise Stalled
        along = float(held @ solution)
        return solution - along + scale - drift * along / size, along / size

    def energy_slope(self, point: _Point) -> float:
        """The derivative of the frontier's energy in the deadline."""
        watts = self.network.max_power * point.fractions
        shares = watts * point.latency / point.energy
        _, delay = self._linear_step(
            point, point.slack, np.zeros(len(watts)), shares, 0.0, 1.0, (1e-10, _MAX_PRODUCTS)
        )
        return float(point.energy / (point.slack * delay) + watts.sum())


def earliest_deadline(
    network: Normalized, mean_power: float, compute_energy: float, gap: float, seconds: float
) -> tuple[Vector, float]:
    """As the dense kernel of this name."""
    frontier = _Frontier(network, seconds)
    point, low = frontier.search(mean_power, compute_energy, gap)
    return point.fractions, frontier.longest + low


def best_trade_off(
    network: Normalized, energy_weight: float, latency_weight: float, gap: float, seconds: float
) -> tuple[Vector, float]:
    """As the dense kernel of this name. It moves along the frontier by the mean power."""
    frontier = _Frontier(network, seconds)
    fastest, earliest = frontier.search(math.inf, 0.0, 1e-2 * gap)
    visited: dict[float, tuple[_Point, Tangent]] = {}

    def value(point: _Point) -> float:
        return energy_weight * point.energy + latency_weight * (frontier.longest + point.slack)

    def slope(log_power: float) -> float:
        if log_power not in visited:
            point = fastest
            if visited:
                nearest = visited[min(visited, key=lambda known: abs(known - log_power))][0]
                point = frontier.search(math.exp(log_power), 0.0, 1e-2 * gap, nearest.fractions)[0]
            if frontier.late():
                raise TimeoutError
            rise = latency_weight + energy_weight * frontier.energy_slope(point)
            visited[log_power] = point, (point.slack, value(point), rise)
        return visited[log_power][1][2]

    try:
        loud = quiet = math.log(fastest.energy / (frontier.longest + fastest.slack))
        while slope(quiet) < 0:
            loud, quiet = quiet, quiet - 1.5
        if quiet < loud:
            brentq(slope, quiet, loud, xtol=1e-6)
    except TimeoutError:
        pass
    best = min([fastest, *(point for point, _ in visited.values())], key=value)
    tangents, unknown = [tangent for _, tangent in visited.values()], (0.0, -math.inf, 0.0)
    left = max((tangent for tangent in tangents if tangent[2] < 0), default=unknown)
    right = min((tangent for tangent in tangents if tangent[2] >= 0), default=unknown)
    bound = tangent_bound(left, right, max(earliest, left[0]), right[0] or value(best) / latency_weight)
    if not frontier.late() and not abs(value(best) - bound) <= gap * bound:
        raise Stalled
    return best.fractions, max(bound, latency_weight * (frontier.longest + earliest))
