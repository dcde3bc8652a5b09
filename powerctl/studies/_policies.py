"""The power policies that the `rounds` and `frontier` studies compare."""

from collections.abc import Sequence
from dataclasses import replace

import powerctl as pc
from fl_core import Uploads
from powerctl.links import POWER_POLICIES

# The CNN of Mahmoudi (2025), and the setting of its Table 5.5.
PARAMETERS = 307_498
BUDGETS = {"energy_budget": 1.0, "latency_budget": 25.0}


POLICIES = (
    "max-rounds",
    "balanced-weight",
    "round-gap",
    "min-max-latency",
    "max-min-efficiency",
    "max-sum-rate",
    "full",
)


def outcomes(policy: str, goals: Sequence[pc.MaxRounds]) -> list[pc.BudgetAllocation]:
    """What the policy's powers achieve on each goal."""
    stated = [POWER_POLICIES[policy](goal.uplink, _first_round(goal)) for goal in goals]
    if stated[0] is None:
        return [goal.evaluate(goal.uplink.max_power) for goal in goals]
    results = pc.solve_many(stated)
    return [goal.evaluate(result.solution.powers) for goal, result in zip(goals, results, strict=True)]


def _first_round(goal: pc.MaxRounds) -> Uploads:
    computing = {"compute_time": goal.compute_time, "compute_energy": goal.compute_energy}
    return replace(
        Uploads.of(goal.bits), energy_left=goal.energy_budget, latency_left=goal.latency_budget, **computing
    )
