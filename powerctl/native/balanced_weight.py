"""BalancedWeight: a root search over the weight, around the compiled weighted sum."""

import time

import numpy as np

from powerctl.backend import Candidate, Limits
from powerctl.formulations.weight_search import search_weight
from powerctl.native.methods import weighted_energy_latency
from problems import BalancedWeight, WeightedEnergyLatency
from problems.base import VALIDITY
from problems.checks import Vector


def balanced_weight(problem: BalancedWeight, limits: Limits) -> Candidate:
    stop, first = time.perf_counter() + limits.seconds, True

    def inner(weighted: WeightedEnergyLatency) -> Vector:
        nonlocal first
        powers, bound = weighted_energy_latency(weighted, limits._replace(seconds=stop - time.perf_counter()))
        # The first call can be late merely for loading the kernel. Its answer stands if its gap is closed.
        if time.perf_counter() > stop and not (
            first and weighted.objective(weighted.evaluate(powers)) <= bound * (1 + VALIDITY)
        ):
            raise TimeoutError("the time limit passed before any weight was solved")
        first = False
        return np.asarray(powers)

    return Candidate(search_weight(problem, inner), 0.0)
