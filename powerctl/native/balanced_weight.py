"""BalancedWeight: a root search over the weight, around the compiled weighted sum."""

import time

from powerctl.backend import Candidate, Limits
from powerctl.formulations.weight_search import search_weight
from powerctl.native.methods import weighted_energy_latency
from problems import BalancedWeight, WeightedEnergyLatency
from problems.checks import Vector


def balanced_weight(problem: BalancedWeight, limits: Limits) -> Candidate:
    stop = time.perf_counter() + limits.seconds

    def inner(weighted: WeightedEnergyLatency) -> Vector:
        seconds = stop - time.perf_counter()
        powers: Vector = weighted_energy_latency(weighted, limits._replace(seconds=seconds)).point
        if time.perf_counter() > stop:
            raise TimeoutError("the time limit passed before any weight was solved")
        return powers

    return Candidate(search_weight(problem, inner), 0.0)
