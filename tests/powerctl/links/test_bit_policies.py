from functools import partial

import numpy as np
import pytest

import fl_core as fl
import powerctl as pc
from powerctl.links import AlaqBits, FixedBits, OfdmaLink, PlannedBits
from tests.fl_core.links import FixedRates


def outlook(distortion, energy_left, rounds_left=None, per_round=0.0):
    return fl.Outlook([1.0], [], distortion, energy_left, rounds_left, lambda: fl.Prices(1.0, per_round))


def test_alaq_in_training_is_the_reference_backend_on_the_same_losses(digits):
    link = FixedRates([650, 650])
    run = fl.train(digits, users=2, bits=AlaqBits(), link=link, budget=fl.Budget(rounds=30))
    drops = [past.loss_before - past.loss for past in run.history]
    schedule = pc.BitSchedule(progress=drops, distortion=0, energy_per_bit=1, energy_budget=1e4)
    widths = [past.width for past in run.history]
    assert widths == pc.solve(schedule, "reference").solution.bits.tolist()
    assert widths[:3] == [32, 32, 8]
    assert all(0 <= past.bits[0] - (650 * past.width + 32) < 8 for past in run.history)


def test_alaq_ends_its_warm_up_when_full_width_cannot_be_paid_for(digits):
    run = fl.train(
        digits, users=1, bits=AlaqBits(warmup=7), link=FixedRates([650]), budget=fl.Budget(energy=75)
    )
    assert [past.width for past in run.history] == [32, 32, 8]


@pytest.mark.parametrize("per_round", [0, 20])
@pytest.mark.parametrize("distortion", [0.01, 5, 100, 1e5])
def test_a_long_plan_takes_the_width_with_the_most_progress_per_joule(distortion, per_round):
    best = max(range(2, 33), key=lambda bits: (1 - distortion / (2**bits - 1) ** 2) / (bits + per_round))
    problem = PlannedBits().problem(outlook(distortion, 1e9, per_round=per_round))
    assert np.median(pc.solve(problem).solution.bits) == best


def test_the_change_from_the_last_whole_round_is_not_spent_on_the_first():
    assert PlannedBits().width(outlook(0.01, 21.5)) == 2


@pytest.mark.parametrize("rounds", [10, 1_000_000])
def test_a_round_limit_shares_the_energy_among_the_rounds_left(rounds):
    assert PlannedBits().width(outlook(1, 6 * rounds, rounds)) == 6


@pytest.mark.parametrize("backend", ["native", "scipy", "cvxpy:highs", "pyomo:highs"])
def test_any_backend_can_plan(backend):
    assert PlannedBits(backend, max_bits=8).width(outlook(100, 20)) == 5


def test_the_outlook_gives_the_real_distortion_and_prices(digits):
    seen = []

    class Spy:
        def width(self, outlook):
            seen.append((outlook.distortion, outlook.prices()))
            return 8

    settings = {"users": 1, "link": FixedRates([1e3]), "budget": fl.Budget(rounds=1)}
    run = fl.train(digits, bits=Spy(), computation=fl.Computation(), **settings)
    ((distortion, prices),) = seen
    assert 8 * prices.per_bit + prices.per_round == pytest.approx(run.energy)
    update = fl.train(digits, **settings).weights
    assert distortion == pytest.approx(650 * np.abs(update).max() ** 2 / (3 * update @ update), rel=1e-6)


@pytest.mark.parametrize("policy", [AlaqBits(), PlannedBits()], ids=repr)
def test_a_round_with_nobody_chosen_changes_and_costs_nothing(digits, policy):
    link = FixedRates([1e3, 1e3], chosen=np.zeros(2, dtype=bool))
    run = fl.train(digits, users=2, bits=policy, link=link, budget=fl.Budget(energy=100, rounds=3))
    assert (run.rounds, run.energy, run.loss) == (3, 0, run.initial_loss)


@pytest.mark.parametrize(("computation", "energy"), [(None, 0.013), (fl.Computation(), 0.13)])
def test_planned_is_near_the_best_fixed_width_and_below_alaq(digits, computation, energy):
    train = partial(
        fl.train, digits, link=OfdmaLink(), computation=computation, budget=fl.Budget(energy=energy)
    )
    planned = train(bits=PlannedBits()).loss
    assert planned < 1.05 * min(train(bits=FixedBits(bits)).loss for bits in range(2, 10))
    assert planned < train(bits=AlaqBits()).loss


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bits": PlannedBits(), "link": OfdmaLink()}, "energy budget"),
        ({"bits": PlannedBits(), "budget": fl.Budget(energy=1, rounds=5)}, "bits cost energy"),
        ({"bits": AlaqBits(), "codec": fl.EMQ()}, "width of the Uniform codec"),
    ],
)
def test_a_policy_that_cannot_apply_is_refused(digits, settings, cause):
    with pytest.raises(ValueError, match=cause):
        fl.train(digits, **settings)
