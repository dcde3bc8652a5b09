from powerctl.studies import gadmm, scheduling
from tests.study_files import tables


def by_method(rows):
    return {row["method"]: row for row in rows}


def test_the_gadmm_study_reports_what_each_method_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(gadmm, "_RHOS", (16, 32))
    monkeypatch.setattr(gadmm, "_CENSORS", [(0.1, 0.98)])
    written = tables(gadmm, tmp_path, workers=4, iterations=500)
    summary, last = by_method(written["gadmm"]), by_method(written["gadmm_errors"])
    assert {name: row["energy"] for name, row in summary.items()} == {
        name: row["energy"] for name, row in last.items()
    }
    assert (summary["Q-GADMM"]["reached"], summary["Gradient descent"]["reached"]) == ("True", "False")
    assert int(summary["Q-GADMM"]["bits"]) == int(summary["Q-GADMM"]["iteration"]) * 4 * (2 * 10 + 32)
    assert float(summary["Q-GADMM"]["energy"]) < float(summary["GADMM"]["energy"]) / 3


def test_the_scheduling_study_sets_the_heuristics_beside_chance(tmp_path):
    summary = by_method(tables(scheduling, tmp_path, drops=4, seeds=1, rounds=2)["independent_sets"])
    chance, tuned = (float(summary[name]["one_shot_mean"]) for name in ("Random", "QAOA, depth 3"))
    assert 0 < chance < tuned <= float(summary["QAOA, depth 3"]["best_shot_mean"]) <= 1 + 1e-12
    assert (tmp_path / "gpr.csv").exists()
