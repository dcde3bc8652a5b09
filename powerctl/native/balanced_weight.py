"""BalancedWeight: a root search over the weight, around the compiled weighted sum."""

import time
from functools import partial

import numpy as np

from powerctl.backend import Candidate, Limits
from powerctl.native.methods import weighted_energy_latency, weighted_sum_fractions
from powerctl.native.programs import written_out
from powerctl.searches.weight_search import search_weight
from problems import BalancedWeight
from problems.certificates import Tangent
from problems.checks import Vector


def balanced_weight(problem: BalancedWeight, limits: Limits) -> Candidate:
    """The certificate is that of the weighted problem, which makes the point valid."""
    network, stop, first = written_out(problem), limits.stop(), True
    plain = not problem.uplink.charged and problem.uplink.shared_limits is None

    def inner(theta: float) -> Vector:
        nonlocal first
        # Without one solved weight there is no valid point, so that is the first step.
        left = Limits(limits.tolerance) if first else limits.until(stop)
        if plain:
            powers = network.powers(weighted_sum_fractions(network, problem.weights(theta), left))
        else:
            powers = weighted_energy_latency(problem.weighted(theta), left).point["powers"]
        if not first and time.perf_counter() > stop:
            raise TimeoutError
        first = False
        return powers

    powers, theta = search_weight(problem, inner)
    # Without a certificate the judge has the weighted problem solved again, which is slower but surer.
    unproven = Candidate((powers, theta))
    if not plain:
        return unproven
    certificate = Tangent(np.log(network.fractions(powers)), np.zeros(network.users))
    return Candidate((powers, theta), certificate, None, partial(Candidate.of, unproven))
