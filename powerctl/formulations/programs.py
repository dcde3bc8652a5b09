"""Every power problem as a program, for a library that can minimize a standard form."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from scipy import sparse

from powerctl.engines.forms import Engine, OutOfTime
from powerctl.searches.programs import solve_program
from powerctl.searches.weight_search import search_weight
from problems import BalancedWeight, MaxRounds, PowerProblem, Program, RoundGap
from problems.checks import Vector
from problems.language.form import StandardForm

Minimizer = Callable[[StandardForm, Engine], Vector]


def through_program(minimize: Minimizer, problem: Program | PowerProblem[Any], engine: Engine) -> Any:
    """A point of the problem. The two that minimize a gap go through another problem's program."""
    if isinstance(problem, RoundGap):
        rounds = _most_rounds(problem)
        return finish_together(rounds, through_program(minimize, rounds, engine))
    if isinstance(problem, BalancedWeight):

        def inner(theta: float) -> Any:
            point = through_program(minimize, problem.weighted(theta), engine)
            engine.remaining()  # Only a finished solve makes its weight valid.
            return point["powers"]

        return search_weight(problem, inner)
    points = []
    with suppress(OutOfTime):
        points.append(solve_program(problem, lambda form: (minimize(form, engine), None)).point)
        if not engine.expired:
            return points[0]
    # A library that is cut short gives its last iterate or nothing, so the start may be the better point.
    points.append(solve_program(problem, lambda form: (form.start(), None)).point)
    valid = [point for point in points if not problem.violation(problem.evaluate(point))]
    if not valid:
        raise OutOfTime
    return (max if problem.maximize else min)(valid, key=lambda one: problem.objective(problem.evaluate(one)))


def _most_rounds(problem: RoundGap) -> MaxRounds:
    """The problem whose deadline is the optimal one of `problem` too."""
    rounds, network = problem.most_rounds(), problem.uplink
    if not network.charged:
        return rounds
    # Charged pilots draw a fixed power, and the data only pays for its own share of the time.
    left = problem.energy_budget - problem.latency_budget * (network.pilot_draw * problem.sending).sum()
    return replace(
        rounds,
        uplink=replace(network, pilots=None),  # type: ignore[type-var]
        energy_budget=left / network.data_share,
        compute_energy=problem.compute_energy / network.data_share,
    )


def finish_together(problem: MaxRounds | RoundGap, point: Any) -> Vector:
    """The least powers for the round time that `point` can afford.

    A solver stops with users finishing only roughly together, and ignores early ones if energy is ample.
    """
    network = problem.normalized
    deadline = problem.latency_budget / problem.evaluate(point).exact_rounds
    return network.powers(network.least_fractions(deadline))


def exponents(form: StandardForm) -> Any:
    """The sparse matrix that takes the atoms to the terms."""
    shape = len(form.term_rows), 2 * form.users + form.columns
    return sparse.csr_array((form.exponents, (form.entry_terms, form.entry_atoms)), shape)
