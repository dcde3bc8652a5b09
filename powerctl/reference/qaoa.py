"""The quantum approximate optimization algorithm, simulated on a state vector."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from powerctl.backend import Limits, UnsupportedProblem
from problems import IndependentSetSchedule
from problems.checks import Integers, Vector, whole_number

State = NDArray[np.complex128]

MAX_USERS = 20
# In units of the greatest weight. Above 1, dropping a user in conflict always pays.
_PENALTY = 1.2
_STOP = {"ftol": 1e-4, "maxfun": 40}


@dataclass(frozen=True)
class QAOA:
    """Tune a circuit of `depth` layers, measure it `shots` times, and keep the best set after repair.

    Repair goes through a measured set from its heaviest user down, and drops each user who conflicts with
    one that was kept. The angles are tuned for the expected weight after repair, and depth 0 is random choice
    with the same repair. Time and memory double with every user, so there may be at most 20.

    Park et al., section 6.5.
    """

    depth: int = 3
    shots: int = 64
    seed: int = 0

    def __post_init__(self) -> None:
        for name, low, high in (("depth", 0, 20), ("shots", 1, 1_000_000)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), low, high))

    def __call__(self, problem: IndependentSetSchedule, limits: Limits) -> Integers:
        sets = self.sample(problem, limits.seconds)
        return np.flatnonzero(sets[(sets @ problem.weights).argmax()])

    def sample(self, problem: IndependentSetSchedule, seconds: float = math.inf) -> NDArray[np.bool_]:
        """Every measured set after repair, as shots × users. Tuning stops after `seconds`."""
        if problem.users > MAX_USERS:
            raise UnsupportedProblem(
                f"qaoa takes up to {MAX_USERS} users, not {problem.users}: it simulates 2**users amplitudes. "
                "Use native or greedy"
            )
        circuit = _Circuit(problem, time.perf_counter() + seconds)
        chances = circuit.tune(self.depth)
        outcomes = np.random.default_rng(self.seed).choice(
            chances.size, self.shots, p=chances / chances.sum()
        )
        return np.asarray(circuit.repaired[outcomes, None] >> np.arange(problem.users) & 1, dtype=bool)


independent_set = QAOA()


class _Circuit:
    """The mixer is diagonal in the Hadamard basis, so every gate is a phase and then a change of basis."""

    def __init__(self, problem: IndependentSetSchedule, deadline: float) -> None:
        self.deadline = deadline
        weights = np.maximum(problem.weights, 0)
        weights /= weights.max() or 1
        rivals = problem.adjacency @ (1 << np.arange(problem.users))
        # Outcome i is the set whose users are the bits of i. Each user doubles the tables.
        self.cost, self.mixer, worth = np.zeros((3, 1))
        for user in range(problem.users):
            clashes = np.bitwise_count(np.arange(1 << user) & rivals[user])
            self.cost = np.concatenate([self.cost, self.cost - weights[user] + _PENALTY * clashes])
            self.mixer = np.concatenate([self.mixer - 1, self.mixer + 1])
            worth = np.concatenate([worth, worth + weights[user]])
        self.repaired = np.arange(worth.size) & ((weights > 0) @ (1 << np.arange(problem.users)))
        for user in np.argsort(-weights, kind="stable"):
            self.repaired &= ~(rivals[user] * (self.repaired >> user & 1))
        # Tuned on the cost itself, a shallow circuit spends its effort on conflicts that repair mends for
        # free, and its shots are worse than random ones.
        self.score = -worth[self.repaired]
        self.chances = np.full(worth.size, 1 / worth.size)
        self.least = float(self.chances @ self.score)

    def tune(self, depth: int) -> Vector:
        """The outcomes' probabilities at the angles of the least expected score that were met in time."""
        if depth:
            # Start from a coarse annealing schedule: the cost's angles rise as the mixer's fall.
            ramp = (np.arange(depth) + 0.5) / depth
            start = np.column_stack([0.8 * ramp, 0.6 * (1 - ramp)]).ravel()
            with suppress(TimeoutError):
                optimize.minimize(self.expectation, start, jac=True, method="L-BFGS-B", options=_STOP)
        return self.chances

    def expectation(self, angles: Vector) -> tuple[float, Vector]:
        """The expected score, and its gradient by one pass back through the gates."""
        gates = [(self.cost, self.mixer)[gate % 2] for gate in range(len(angles))]
        state = np.full(self.cost.size, self.cost.size**-0.5, dtype=complex)
        history = []
        for angle, diagonal in zip(angles, gates, strict=True):
            phases = np.exp(-1j * angle * diagonal)
            history.append((phases, state))
            state = self.change_basis(state * phases)
        chances = np.abs(state) ** 2
        expected = float(chances @ self.score)
        if expected < self.least:
            self.least, self.chances = expected, chances

        gradient, adjoint = np.empty(len(angles)), self.score * state
        for gate, (phases, before) in reversed(list(enumerate(history))):
            adjoint = self.change_basis(adjoint) * phases.conj()
            gradient[gate] = 2 * np.vdot(adjoint, gates[gate] * before).imag
        return expected, gradient

    def change_basis(self, state: State) -> State:
        """A Hadamard gate on every qubit, as real matrix products over five qubits at a time."""
        if time.perf_counter() > self.deadline:
            raise TimeoutError
        parts, done = state.view(np.float64), 1
        while done < state.size:
            block = min(32, state.size // done)
            parts = _hadamard(block) @ parts.reshape(done, block, -1)
            done *= block
        return parts.reshape(-1).view(np.complex128)


@cache
def _hadamard(size: int) -> Vector:
    return np.asarray(linalg.hadamard(size) / math.sqrt(size))
