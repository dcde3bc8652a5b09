import itertools
import math
import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import powerctl as pc
from powerctl.native.bit_schedule import _dynamic_program
from powerctl.studies._instances import random_forecast
from tests.strategies import bit_schedules

EXACT = pytest.mark.parametrize("backend", ["native", "scipy", "cvxpy:highs", "pyomo:highs"])


def exhaustive(problem):
    """The optimum over all falling sequences, with the budget in exact decimal arithmetic."""
    per_bit, per_round, budget = (
        Fraction(f"{joules:.12g}")
        for joules in (problem.energy_per_bit, problem.energy_per_round, problem.energy_budget)
    )
    widths = range(problem.max_bits, problem.min_bits - 1, -1)
    return max(
        sum(problem.progress[k] - problem.distortion[k] / (2**width - 1) ** 2 for k, width in enumerate(bits))
        for rounds in range(len(problem.progress) + 1)
        for bits in itertools.combinations_with_replacement(widths, rounds)
        if per_bit * sum(bits) + per_round * rounds <= budget
    )


@EXACT
@given(bit_schedules())
def test_matches_exhaustive_search(backend, problem):
    result = pc.solve(problem, backend)
    assert result.status == "optimal"
    assert [result.objective, result.bound] == pytest.approx([exhaustive(problem)] * 2, rel=1e-9, abs=0)


@EXACT
@pytest.mark.parametrize("seed", range(4))
def test_realistic_instances_are_solved_to_optimality(backend, seed):
    assert pc.solve(random_forecast(seed, rounds=30), backend).status == "optimal"


@given(st.integers(0, 10_000))
def test_the_two_native_algorithms_agree(seed):
    problem = random_forecast(2 * seed)
    spare = problem.allowance - 2 * np.arange(len(problem.allowance))
    run = slice(len(spare) - 1)
    _, best = _dynamic_program(problem.progress[run], problem.distortion[run], problem.noise, spare, math.inf)
    assert pc.solve(problem).objective == pytest.approx(best, rel=1e-10)


def test_equal_rounds_share_the_bits_evenly_over_the_longest_horizon():
    def even_split(rounds):
        width, wider = divmod(45_000 - rounds, rounds)
        return rounds - 30 * (wider / (2 ** (width + 1) - 1) ** 2 + (rounds - wider) / (2**width - 1) ** 2)

    result = pc.solve(pc.BitSchedule(np.ones(10_000), 30, 1, 45_000, energy_per_round=1))
    assert result.objective == pytest.approx(max(map(even_split, range(2000, 10_001))), rel=1e-12)


def test_a_huge_first_distortion_does_not_drown_the_later_ones():
    result = pc.solve(pc.BitSchedule([1, 1, 1], [1e17, 2, 1], 1, 37))
    assert (result.status, result.solution.bits.tolist()) == ("optimal", [31, 3, 3])


@EXACT
@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({"energy_budget": 0.6}, [2, 2, 2]),
        ({"energy_budget": 0.6 * (1 - 1e-9)}, [3, 2]),
        ({"energy_budget": 0.19}, []),
        ({"energy_budget": 0}, []),
        ({"energy_per_round": 0.2}, [4]),
        ({"progress": [-1, -1, -1]}, []),
        ({"progress": [-1, 0.5, 3]}, [2, 2, 2]),
        ({"progress": [1, 1, -0.1]}, [3, 3]),
        ({"progress": [], "distortion": []}, []),
        ({"distortion": [1, 1e30, 1]}, [6]),
        ({"distortion": [0, 9, 0], "energy_budget": 0.8}, [3, 3, 2]),
        ({"energy_per_bit": 0, "energy_per_round": 0.3, "max_bits": 5}, [5, 5]),
    ],
)
def test_edge_cases(backend, options, bits):
    problem = pc.BitSchedule(
        **{"progress": [1, 1, 1], "distortion": 1, "energy_per_bit": 0.1, "energy_budget": 0.6} | options
    )
    result = pc.solve(problem, backend)
    assert (result.status, result.solution.bits.tolist()) == ("optimal", bits)


def test_a_search_that_is_cut_short_keeps_a_true_bound():
    problem = random_forecast(1, rounds=200)
    hurried = pc.solve(problem, time_limit=1e-9)
    assert hurried.status == "feasible"
    assert hurried.bound >= pc.solve(problem).objective


@pytest.mark.parametrize(("backend", "reason"), [("native", "distortion rises"), ("scipy", "variables")])
def test_an_instance_past_a_backends_size_is_refused(backend, reason):
    with pytest.raises(pc.UnsupportedProblem, match=reason):
        pc.solve(pc.BitSchedule(1, np.arange(10_000), 1, 1e6), backend)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"progress": [1, math.nan]}, "progress of round 1 is nan"),
        ({"distortion": [-1, 0]}, "distortion of round 0 is -1"),
        ({"distortion": [1, 1, 1]}, r"\(2,\) and distortion \(3,\)"),
        ({"progress": 1}, "one value per round"),
        ({"progress": np.ones(10_001)}, "the limit is 10,000"),
        ({"energy_budget": math.inf}, "energy_budget"),
        ({"energy_per_bit": -1}, "energy_per_bit"),
        ({"min_bits": 0}, "min_bits must be a whole number from 1 to 32, not 0"),
        ({"min_bits": 5, "max_bits": 4}, "max_bits must be a whole number from .* not 4"),
    ],
)
def test_bad_data_is_refused(options, reason):
    with pytest.raises(ValueError, match=reason):
        pc.BitSchedule(
            **{"progress": [1, 1], "distortion": 1, "energy_per_bit": 1, "energy_budget": 9} | options
        )


def test_a_users_own_schedule_is_judged():
    problem = pickle.loads(pickle.dumps(pc.BitSchedule([2, 1], [49, 9], 1, 7, energy_per_round=0.5)))
    schedule = problem.evaluate([3, 2])
    assert (schedule.energy, problem.violation(schedule)) == (6, None)
    assert problem.objective(schedule) == pytest.approx(1)
    assert "rises from 2 to 3" in problem.violation(problem.evaluate([2, 3]))
    assert "8 J, over the budget of 7 J" in problem.violation(problem.evaluate([4, 3]))
    for point in ([1], [2.5], [2, 2, 2]):
        with pytest.raises(ValueError, match="bits"):
            problem.evaluate(point)


def follow(rule, drops):
    widths = []
    for seen in range(len(drops) + 1):
        widths.append(rule.next_width(widths, drops[:seen]))
    return widths


@pytest.mark.parametrize(
    ("rule", "drops", "widths"),
    [
        (pc.ALAQ(), [8, 4, 3, 4, 1, 0.1], [32, 32, 8, 6, 6, 2, 2]),
        (pc.ALAQ(warmup=4), [8, 4, 3, 4, 1], [32, 32, 32, 32, 8, 2]),
        (pc.ALAQ(warmup=0), [8, 4], [8, 8, 4]),
        (pc.ALAQ(), [0.1] * 12, [32] * 13),
        (pc.ALAQ(), [1, 0, 0, -1, 0.5], [32, 32, 8, 8, 8, 4]),
        (pc.ALAQ(max_bits=6), [8, 4, 4, 2], [6, 6, 6, 6, 3]),
        (pc.ALAQ(start_bits=30, warmup=1), [0.6, 0.1], [32, 30, 5]),
    ],
)
def test_the_alaq_rule_on_worked_examples(rule, drops, widths):
    assert follow(rule, drops) == widths


def test_alaq_ends_its_warm_up_when_it_cannot_pay_for_it():
    result = pc.solve(pc.BitSchedule(np.ones(9), 1, 1, 50), "reference")
    assert (result.status, result.solution.bits.tolist()) == ("feasible", [32, 8, 8])


@given(st.integers(0, 10_000), st.integers(1, 19))
def test_alaq_is_valid_and_cannot_see_the_future(seed, known):
    problem = replace(
        random_forecast(seed, rounds=20), energy_per_bit=1, energy_per_round=0, energy_budget=200
    )
    other = replace(problem, progress=np.where(np.arange(20) < known, problem.progress, 7.0))
    result, changed = pc.solve(problem, "reference"), pc.solve(other, "reference")
    assert result.objective <= result.bound
    assert result.solution.bits[: known + 1].tolist() == changed.solution.bits[: known + 1].tolist()
