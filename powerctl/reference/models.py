"""A round's rates and costs, for the algorithms that hand a model of their own to SQP."""

from typing import Any

from powerctl.engines.forms import Algebra
from problems.normalized import Normalized


def nats(network: Normalized, fractions: Any, algebra: Algebra) -> Any:
    """Each user's rate in nats per second and hertz."""
    return algebra.log1p(fractions / (algebra.dot(network.coupling, fractions) + network.noise))


def round_costs(network: Normalized, fractions: Any, algebra: Algebra) -> tuple[Any, Any]:
    """Each user's upload time, and the total energy."""
    latency = network.load / nats(network, fractions, algebra)
    return latency, (network.max_power * fractions * latency).sum(axis=-1, keepdims=True)
