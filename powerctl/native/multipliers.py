"""Linear systems on the frontier, which turn a fast path's powers into its certificate."""

import time
from typing import Any

import numpy as np

from problems import WeightedEnergyStraggler
from problems.certificates import Tangent
from problems.checks import Vector
from problems.networks.interference import multiply, transposed
from problems.normalized import Normalized

#: From this many users on, Krylov steps beat a factorization.
LARGE = 300


def bordered(
    network: Normalized,
    fractions: Vector,
    border: tuple[Vector, Vector, Any],
    wanted: Vector,
    transpose: bool,
    stop: float,
) -> Vector:
    """Solve ``[[I - S, column], [row, corner]] x = wanted``, or the same with S transposed.

    S holds the share of each user in what each other one hears. I - S is nearly singular where interference
    dwarfs the noise, and the border makes up for that. Stacks are solved member by member, in one call.
    """
    column, row, corner = border
    users, heard = network.users, multiply(network.coupling, fractions) + network.noise
    if users >= LARGE or network.sparse:
        from powerctl.native.gmres import gmres

        coupling = transposed(network.coupling) if transpose else network.coupling
        inner, outer = (1 / heard, fractions) if transpose else (fractions, 1 / heard)

        def product(vector: Vector) -> Vector:
            head, tail = vector[:-1], vector[-1]
            return np.append(
                head - outer * (coupling @ (inner * head)) + tail * column, row @ head + corner * tail
            )

        solution = np.zeros(users + 1)
        for _ in range(6):  # Each restart begins from the true residual.
            residual = wanted - product(solution)
            accuracy = 1e-13 * np.linalg.norm(wanted) / max(float(np.linalg.norm(residual)), 1e-300)
            if accuracy > 0.1 or time.perf_counter() > stop:
                break
            solution += gmres(product, residual, accuracy, 80, stop)
        return solution
    system = np.empty((*fractions.shape[:-1], users + 1, users + 1))
    shares = network.coupling * fractions[..., None, :] / heard[..., None]
    np.subtract(np.eye(users), shares.mT if transpose else shares, out=system[..., :-1, :-1])
    system[..., :-1, -1], system[..., -1, :-1], system[..., -1, -1] = column, row, corner
    try:
        return np.asarray(np.linalg.solve(system, wanted[..., None])[..., 0], float)
    except np.linalg.LinAlgError:
        return np.zeros(wanted.shape)


def straggler_tangent(problem: WeightedEnergyStraggler, fractions: Vector, stop: float) -> Tangent:
    """The multipliers of the users' deadlines, under which the Lagrangian is flat in every power.

    One more unknown belongs to whatever else binds: a power limit, or an idle user's computation. If nothing
    does, it takes up what is left of the slope.
    """
    network = problem.normalized
    sinr = network.sinr(fractions)
    nats = np.log1p(sinr)
    latency, elasticity = network.load / nats, sinr / ((1 + sinr) * nats)
    finish = network.compute_time + latency
    last = finish.max(-1, keepdims=True)
    duration = np.maximum(last, np.asarray(network.shortest_round)[..., None])
    energy = np.asarray(problem.energy_weight)[..., None] * network.max_power * fractions * latency
    time_share = np.asarray(problem.latency_weight)[..., None] * duration
    objective = energy.sum(-1, keepdims=True) + time_share
    energy, time_share = energy / objective, time_share / objective
    idle_time = (problem.compute_time * ~network.active).max(-1, keepdims=True)
    resting = idle_time >= last * (1 - 1e-9)
    loudest = np.arange(network.users) == fractions.argmax(-1)[..., None]
    pinned = (fractions.max(-1, keepdims=True) >= 1 - 1e-9) & ~resting
    column = (
        np.where(pinned, loudest, (energy + 1e-300) / (energy + 1e-300).sum(-1, keepdims=True)) * ~resting
    )
    # The unknowns are the multipliers of the log SINRs. Less their energies' parts, they give the deadlines'.
    per_pull = finish / (latency * elasticity)
    scale = per_pull.mean(-1, keepdims=True)
    total = time_share + (energy * elasticity * per_pull).sum(-1, keepdims=True)
    border = -column, per_pull / scale, 1.0 * resting[..., 0]
    solved = bordered(network, fractions, border, np.concatenate([energy, total / scale], -1), True, stop)
    deadlines, extra = (
        np.maximum(solved[..., :-1] - energy * elasticity, 0) * per_pull,
        np.maximum(solved[..., -1:], 0),
    )
    point = np.log(np.concatenate([fractions, duration], -1))
    if not network.everyone:
        # An idle user has a deadline's row only if it computes.
        waiting = problem.compute_time * ~network.active
        everyone = extra * scale * resting * (np.arange(waiting.shape[-1]) == waiting.argmax(-1)[..., None])
        everyone[..., network.active] = deadlines
        computing = np.atleast_2d(waiting > 0).any(axis=0)
        deadlines = everyone[..., network.active | computing]
        point[((waiting > 0) != computing).any(-1)] = (
            np.nan
        )  # Its own program has other rows than the stack's.
    return Tangent(point, np.concatenate([deadlines, extra * loudest * pinned], -1))
