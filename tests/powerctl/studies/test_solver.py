import pytest

import powerctl as pc
from powerctl.studies import _peers, _timing, agreement, speed
from tests.study_files import column, tables


@pytest.mark.parametrize("seed", range(3))
def test_the_peers_reach_the_accuracy_that_they_are_timed_at(seed):
    problem = pc.MinMaxLatency(pc.CellFree().drop(seed=seed), bits=1e7)
    best = pc.solve(problem).objective
    assert _peers.linprog_bisection(problem) == pytest.approx(best, rel=1e-6)
    assert _peers.fixed_point(problem) == pytest.approx(best, rel=1e-9)


def test_the_speed_study_races_equal_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(_timing, "TURNS", 1)
    monkeypatch.setattr(pc, "backends", lambda kind: ["native", "scipy"])
    written = tables(speed, tmp_path, drops=1, batch=4, large=100, sparse=500, sizes=(5, 10))
    races = [row for row in written["speed"] if row["worst_distance"]]
    assert (len(races), len(written["speed"])) == (10, 15)
    assert column(races, "worst_distance").max() <= 1e-6
    first = races[0]
    assert float(first["times_faster"]) == pytest.approx(
        float(first["peer_seconds"]) / float(first["seconds"])
    )
    assert [row["status"] for row in written["speed_users"]] == ["optimal"] * 4


def test_the_agreement_study_tells_a_heuristic_from_an_exact_backend(tmp_path, monkeypatch):
    installed = pc.backends
    monkeypatch.setattr(pc, "backends", lambda problem: installed(problem)[:2])
    rows = tables(agreement, tmp_path, drops=2)["agreement"]
    assert column(rows, "agree", problem="MinMaxLatency", backend="reference") == [2]
    assert column(rows, "agree", problem="BitSchedule", backend="reference") == [0]
    assert not column(rows, "wrongly_optimal").any()
