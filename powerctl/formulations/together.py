"""RoundGap through MaxRounds: the most rounds are reached with everyone finishing together."""

from problems import RoundGap
from problems.checks import Vector


def finish_together(problem: RoundGap, powers: Vector) -> Vector:
    """The least powers for the round time that `powers` can afford.

    A solver stops with users finishing only roughly together, and ignores early ones if energy is ample.
    """
    network = problem.normalized
    deadline = problem.latency_budget / problem.evaluate(powers).exact_rounds
    return network.powers(network.least_fractions(deadline))
