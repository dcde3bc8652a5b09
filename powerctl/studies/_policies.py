"""The power policies that the `rounds` and `frontier` studies compare."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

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
    problems = [problem for problem in stated if problem is not None]
    if not problems:
        return [goal.evaluate(goal.uplink.max_power) for goal in goals]
    results = pc.solve_many(problems)
    return [goal.evaluate(result.solution.powers) for goal, result in zip(goals, results, strict=True)]


def _first_round(goal: pc.MaxRounds) -> Uploads:
    return replace(
        Uploads.of(goal.bits.astype(np.int64)),
        compute_time=goal.compute_time,
        compute_energy=goal.compute_energy,
        energy_left=goal.energy_budget,
        latency_left=goal.latency_budget,
    )
