"""The greedy independent set."""

import numpy as np

from powerctl.backend import Limits
from problems import IndependentSetSchedule


def independent_set(problem: IndependentSetSchedule, limits: Limits) -> list[int]:
    """Keep taking the user with the most weight for each user that it rules out, itself included.

    It takes milliseconds at the largest size, so it never looks at the clock.
    """
    free = problem.weights > 0
    rivals = problem.adjacency[free].sum(axis=0)
    chosen = []
    while free.any():
        user = int(np.where(free, problem.weights / (rivals + 1), -1).argmax())
        chosen.append(user)
        ruled_out = free & problem.adjacency[user]
        rivals -= problem.adjacency[ruled_out].sum(axis=0)
        free &= ~ruled_out
        free[user] = False
    return chosen
