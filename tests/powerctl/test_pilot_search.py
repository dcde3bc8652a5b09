import itertools
from dataclasses import replace

import numpy as np
import pytest

import powerctl as pc


def most_rounds(uplink):
    return pc.MaxRounds(uplink, 1e7, energy_budget=0.3, latency_budget=25)


def value(problem, radio, drop, pilot_index=None):
    return pc.solve(problem(radio.uplink(drop, pilot_index))).objective


@pytest.mark.parametrize("settings", [{}, {"receiver": "lsfd", "angular_spread_deg": 10}])
def test_no_pilot_power_on_a_fine_grid_beats_the_search(settings):
    radio, drop = pc.CellFree(pilots=3, charge_pilots=True, **settings), pc.deploy(6, 4, 500, seed=0)
    choice = pc.best_pilot_power(radio, drop, most_rounds)
    grid = [value(most_rounds, replace(radio, pilot_power=w), drop) for w in np.geomspace(1e-3, 0.1, 40)]
    assert max(grid[0], grid[-1]) * 1.05 < max(grid) <= choice.objective * (1 + 1e-5)
    assert value(most_rounds, choice.radio, drop) == pytest.approx(choice.objective)
    assert (choice.status, choice.radio.pilot_power) == ("feasible", choice.pilot_power)


def test_free_pilots_are_best_at_the_limit():
    assert pc.best_pilot_power(pc.CellFree(), pc.deploy(seed=0), pc.MaxMinRate).pilot_power == 0.1


@pytest.mark.parametrize("problem", [most_rounds, lambda uplink: pc.MinMaxLatency(uplink, 1e7)])
def test_no_move_or_swap_improves_the_found_assignment(problem):
    radio, drop = pc.CellFree(pilots=3, clusters=True), pc.deploy(7, 4, 500, seed=1)
    choice = pc.better_pilot_assignment(radio, drop, problem, pilot_index=[0] * 7)
    found, sign = choice.pilot_index, 1 if problem is most_rounds else -1
    assert choice.finished
    assert value(problem, radio, drop, found) == pytest.approx(choice.objective)
    assert sign * choice.objective > sign * value(problem, radio, drop, [0] * 7)
    for other in map(np.array, itertools.product(range(3), repeat=7)):
        changed = np.flatnonzero(other != found)
        if len(changed) == 1 or (len(changed) == 2 and (other[changed] == found[changed[::-1]]).all()):
            assert sign * (value(problem, radio, drop, other) / choice.objective - 1) < 2e-5


def test_a_time_limit_returns_the_start():
    radio, drop = pc.CellFree(), pc.deploy(seed=0)
    choice = pc.better_pilot_assignment(radio, drop, pc.MaxMinRate, time_limit=1e-9)
    assert (choice.finished, choice.candidates) == (False, 1)
    assert np.array_equal(choice.pilot_index, radio.assign_pilots(drop))
    assert "time limit" in repr(choice)


def test_candidates_without_a_solution_are_passed_over():
    radio, gains = pc.CellFree(pilots=2), [[-100.0, -100.0]]
    choice = pc.better_pilot_assignment(radio, gains, lambda uplink: pc.MinPower(uplink, 1.2), [0, 0])
    assert sorted(choice.pilot_index) == [0, 1]
    assert pc.best_pilot_power(radio, gains, lambda uplink: pc.MinPower(uplink, 1.2)).pilot_power == 0.1
    with pytest.raises(pc.SolveError, match="None of the 11 pilots"):
        pc.best_pilot_power(radio, gains, lambda uplink: pc.MinPower(uplink, 100))


def test_bad_arguments_are_refused_with_the_cause():
    radio, drop = pc.CellFree(), pc.deploy(seed=0)
    with pytest.raises(ValueError, match="lambda uplink"):
        pc.best_pilot_power(radio, drop, pc.MaxMinRate(radio.uplink(drop)))
    with pytest.raises(ValueError, match="not for a stack"):
        pc.better_pilot_assignment(radio, pc.deploy(count=2), pc.MaxMinRate)
    with pytest.raises(ValueError, match="one pilot per user"):
        pc.better_pilot_assignment(radio, drop, pc.MaxMinRate, [0, 1])
