"""The power policies that the `rounds` and `frontier` studies compare."""

from collections.abc import Callable, Sequence
from typing import Any

import powerctl as pc

# The CNN of Mahmoudi (2025), and the setting of its Table 5.5.
PARAMETERS = 307_498
BUDGETS = {"energy_budget": 1.0, "latency_budget": 25.0}


def _budgets(goal: pc.MaxRounds) -> dict[str, Any]:
    names = ("bits", "energy_budget", "latency_budget", "compute_time", "compute_energy")
    return {name: getattr(goal, name) for name in names}


# Each policy is the problem that it solves in place of the goal.
_PROBLEMS: dict[str, Callable[[pc.MaxRounds], pc.Problem[Any]]] = {
    "max-rounds": lambda goal: goal,
    "balanced-weight": lambda goal: pc.BalancedWeight(goal.uplink, **_budgets(goal)),
    "round-gap": lambda goal: pc.RoundGap(goal.uplink, **_budgets(goal)),
    "min-max-latency": lambda goal: pc.MinMaxLatency(goal.uplink, goal.bits, goal.compute_time),
    "max-min-efficiency": lambda goal: pc.MaxMinEfficiency(goal.uplink, circuit_power=1.0),
    "max-sum-rate": lambda goal: pc.MaxSumRate(goal.uplink),
}
POLICIES = (*_PROBLEMS, "full")


def outcomes(policy: str, goals: Sequence[pc.MaxRounds]) -> list[pc.BudgetAllocation]:
    """What the policy's powers achieve on each goal."""
    if policy == "full":
        return [goal.evaluate(goal.uplink.max_power) for goal in goals]
    results = pc.solve_many(map(_PROBLEMS[policy], goals))
    for result in results:
        if result.solution is None:
            raise pc.SolveError(result)
    return [goal.evaluate(result.solution.powers) for goal, result in zip(goals, results, strict=True)]
