"""Bisection over linear programs, for eq. 5.61 of Mahmoudi (2025)."""

from powerctl.backend import Limits
from powerctl.engines.scipy_engine import ScipyEngine
from powerctl.formulations import linear
from problems import MinMaxLatency
from problems.checks import Vector


def min_max_latency(problem: MinMaxLatency, limits: Limits) -> Vector:
    return linear.min_max_latency(problem, ScipyEngine("scipy", limits.seconds))
