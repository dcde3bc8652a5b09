import numpy as np
import pytest

import fl_core as fl
import powerctl as pc
from powerctl.links import Broadcast, CellFreeLink, JointPlan
from powerctl.studies import budget, budget_cnn, codec_speed
from powerctl.studies._spending import Costs, Target, Trial, summarize
from tests.study_files import column, tables

RADIO, GAINS = pc.CellFree(), pc.deploy(users=6, seed=1).gains_db
UPLINK = RADIO.uplink(GAINS)
COSTS = {
    "light": Costs(200),
    "batteries": Costs(2000, batteries=True),
    "paid downlink": Costs(200, downlink=Broadcast(RADIO.downlink(GAINS, ap_power=0.2))),
}


@pytest.fixture(scope="module")
def task():
    return {"data": fl.load_data("digits"), "model": fl.MLP(32), "split": fl.Dirichlet(0.3), "seed": 1}


def train(task, name, costs, **seconds):
    codec, feedback, policy = budget.PIPELINES[name]
    return fl.train(
        **task,
        **costs.options(UPLINK.users, **seconds),
        codec=codec,
        coding=fl.ErrorFeedback() if feedback else fl.Direct(),
        bits=JointPlan() if name == "plan" else None,
        link=CellFreeLink(UPLINK, policy),
        stop=Target(1.0, 200),
    )


@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("name", ["thesis", "fixed 0.2"])
def test_sending_a_runs_messages_again_costs_what_a_run_of_its_own_does(task, name, costs):
    again = Trial(UPLINK, 1.0, 200, **task).rounds(budget.PIPELINES[name], COSTS[costs])
    own = train(task, name, COSTS[costs]).history
    assert [past.loss for past in again] == [past.loss for past in own]
    assert COSTS[costs].needed(again) == pytest.approx(COSTS[costs].needed(own), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "costs"), [("thesis", "light"), ("fixed 0.2", "batteries"), ("plan", "light")]
)
def test_the_budget_reported_is_the_one_that_a_real_run_needs(task, name, costs):
    needed = Trial(UPLINK, 1.0, 200, **task).outcome(budget.PIPELINES[name], COSTS[costs])[0]["budget"]
    assert train(task, name, COSTS[costs], seconds=1.08 * needed).loss <= 1.0
    assert train(task, name, COSTS[costs], seconds=0.92 * needed).loss > 1.0


def test_a_missed_target_is_never_the_best_fixed_allowance():
    budgets = {"plan": [1, 4], "fixed 0.1": [1, np.inf], "fixed 0.2": [2, 18]}
    others = {"rounds": 1, "bits_per_entry": 1, "accuracy": 1}
    runs = [{"pipeline": name, "budget": one, **others} for name in budgets for one in budgets[name]]
    _, missed, _, best = summarize(runs, {})
    assert (missed["reached"], missed["budget"]) == (1, np.inf)
    assert (best["allowance"], best["least_over_plan"], best["most_over_plan"]) == ("fixed 0.2", 2, 4.5)
    assert best["over_plan"] == pytest.approx(3)


def test_the_plan_needs_a_fraction_of_the_thesiss_budget(tmp_path):
    written = tables(budget, tmp_path, drops=1, users=6, target=1.5, cycles=[200], most_rounds=30)
    thesis = column(written["budget"], "over_plan", pipeline="thesis", optimizer="sgd")
    assert len(thesis) == 4 and thesis.min() > 2
    spent = column(
        written["budget_rounds"], "budget", pipeline="plan", optimizer="sgd", shards="iid", batteries="False"
    )
    assert np.all(np.diff(spent) > 0) and spent[-1] in column(written["budget_runs"], "budget")


def test_a_paid_downlink_costs_more_and_raises_the_plans_allowance(tmp_path):
    written = tables(
        budget_cnn, tmp_path, data="digits", drops=1, users=4, samples=240, target=1.8, most_rounds=15
    )
    for measure in ("budget", "bits_per_entry"):
        free, paid = column(written["budget_cnn"], measure, pipeline="plan")
        assert free < paid < np.inf


def test_the_speed_study_times_every_codec_and_the_plan(tmp_path):
    written = tables(codec_speed, tmp_path, size=20_000, repeats=1)
    assert column(written["codec_speed"], "bits_per_entry", codec="fitted") == pytest.approx([0.1], rel=0.02)
    assert len(written["plan_speed"]) == 4 and column(written["plan_speed"], "ratio").min() > 0
