import numpy as np
import pytest

from powerctl.studies import frontier, gpr, rounds, slot_speed, stopping
from tests.study_files import column, tables


def test_no_policy_beats_max_rounds_and_more_budget_never_hurts(tmp_path):
    written = tables(rounds, tmp_path, drops=3)
    best = column(written["rounds"], "max-rounds")
    for policy in written["rounds"][0].keys() - {"drop_seed"}:
        assert (column(written["rounds"], policy) <= best * (1 + 1e-6)).all()
    for budget in ("energy_budget", "latency_budget"):
        swept = column(written["rounds_budgets"], "median_rounds", budget=budget, policy="max-rounds")
        assert swept[-1] > 2 * swept[0]
        assert (np.diff(swept) >= -1e-6 * swept[1:]).all()


def test_max_rounds_lies_on_the_frontier_and_full_power_above_it(tmp_path):
    written = tables(frontier, tmp_path)
    curve = [column(written["frontier"], name) for name in ("latency_s", "energy_j")]

    def excess(policy):
        latency, energy = (
            column(written["frontier_policies"], name, policy=policy)[0] for name in ("latency_s", "energy_j")
        )
        return energy / np.interp(latency, *curve)

    assert excess("max-rounds") == pytest.approx(1, rel=0.01)
    assert excess("full") > 2


def test_more_users_make_rounds_dearer_and_the_stop_earlier(tmp_path):
    rows = tables(stopping, tmp_path, seeds=1, rounds=50, beta=0.1, sweeps={"users": (10, 40)})["stopping"]
    for link in ("ALOHA", "CSMA/CA"):
        few, many = column(rows, "optimal_round", link=link)
        assert many < few
    assert (column(rows, "thesis_round") <= column(rows, "optimal_round") + 1).all()


def test_the_gpr_summary_agrees_with_its_curves(tmp_path):
    written = tables(gpr, tmp_path, seeds=2, rounds=3)
    assert len(written["gpr"]) == 8
    for row in written["gpr"]:
        last = column(
            written["gpr_losses"], "loss", split=row["split"], scheduler=row["scheduler"], round="3"
        )
        assert float(row["mean_loss"]) == pytest.approx(last.mean())


def test_the_slot_benchmark_times_every_simulator(tmp_path):
    rows = tables(slot_speed, tmp_path, users=(5,), slots=2000, repeats=1)["slot_speed"]
    assert [row["simulator"] for row in rows] == ["ALOHA", "CSMA/CA", "ALOHA in NumPy"]
    assert (column(rows, "slots_per_second") > 0).all()
