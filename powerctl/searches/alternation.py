"""Powers and receiver together: solve for the present receiver, rebuild it at the new powers, and repeat."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from powerctl.backend import Candidate, Limits, Method
from problems import MaxMinRate, MaxRounds, MinMaxLatency, MinPower, Problem
from problems.certificates import Bracket, LowerPowers

_MAX_STEPS = 60
# A receiver that is built for a silent user would never hear it again.
_QUIETEST = 1e-12
# Rebuilding raises the SINRs a little. Aiming this far under the targets keeps them a lower bound.
_UNDER = 1e-9


def has_joint_proof(problem: Any) -> bool:
    best: bool = problem.uplink.receiver.best
    return best and isinstance(problem, MinMaxLatency | MaxMinRate | MaxRounds | MinPower)


def alternate(problem: Any, method: Method, limits: Limits, certify: bool) -> Candidate:
    """The best point, scored with its own receiver. No frozen receiver's certificate is ever passed on."""
    network, stop, provable = problem.uplink, limits.stop(), has_joint_proof(problem)
    powers, sign = network.max_power, -1 if problem.maximize else 1
    best, least, previous = Candidate(None), math.inf, math.inf
    for _ in range(_MAX_STEPS):
        try:
            answer = Candidate.of(method(_frozen(problem, powers), limits.until(stop)))
        except TimeoutError:
            if best.point is None:
                raise
            break
        solution = problem.evaluate(answer.point)
        moved = np.abs(np.log(np.maximum(solution.powers, _QUIETEST * network.max_power) / powers)).max()
        powers = np.maximum(solution.powers, _QUIETEST * network.max_power)
        objective, valid = float(problem.objective(solution)), not problem.violation(solution)
        proof = (
            (LowerPowers if isinstance(problem, MinPower) else Bracket)(solution.powers) if provable else None
        )
        # Where validity means solving an inner problem, only the last point, which has settled, can be valid.
        nested = problem.nested(solution)
        if not valid and isinstance(proof, LowerPowers):
            proof = LowerPowers(solution.powers * (1 + _UNDER))
            if proof.refutation(problem):
                return Candidate(None, proof)
        if least == math.inf or nested or (valid and sign * objective <= least + 1e-12 * abs(least)):
            best, least = (
                Candidate(answer.point, proof if certify else None),
                sign * objective if valid else math.inf,
            )
        if valid:
            target = previous if proof is None or network.charged else proof.bound(problem, solution)
            scale = problem.gap_scale(solution) or objective
            if abs(objective - target) <= limits.tolerance / 2 * scale:
                break
            previous = objective
        if moved < 1e-9 or time.perf_counter() > stop:
            break
    return best


def _frozen(problem: Any, powers: Any) -> Problem[Any]:
    frozen = problem.uplink.frozen(powers)
    if isinstance(problem, MinPower):
        return replace(problem, uplink=frozen, sinr_targets=problem.sinr_targets * (1 - _UNDER))
    return problem.on(frozen)  # type: ignore[no-any-return]
