import pytest

from powerctl.radio import RECEIVERS
from powerctl.studies import far_field, pilots, receivers, sampling
from tests.study_files import column, tables


def test_each_policy_wins_its_own_measure_and_mmse_the_most_rounds(tmp_path):
    written = tables(receivers, tmp_path, drops=1, samples=10)
    summary, users = written["receivers"], written["receivers_users"]
    rounds = column(summary, "median_rounds", link="uplink")
    assert column(summary, "median_rounds", policy="max-rounds", receiver="mmse")[0] == rounds.max()
    assert column(summary, "median_rounds", link="downlink").max() < rounds.max()
    for link in ("uplink", "downlink"):
        for receiver in RECEIVERS:
            fair, greedy, fractional = (
                column(users, "efficiency", link=link, receiver=receiver, policy=policy)
                for policy in ("max-min-rate", "max-sum-rate", "fractional")
            )
            assert fair.min() > fractional.min()
            assert greedy.sum() > max(fair.sum(), fractional.sum())


def test_more_samples_give_a_smaller_error(tmp_path):
    rows = tables(sampling, tmp_path, drops=1, samples=(5, 100), fresh=1000)["sampling"]
    for receiver in ("l-mmse", "mmse"):
        few, many = column(rows, "rate_error_rms_percent", receiver=receiver)
        assert many < few / 2


def test_the_searches_gain_and_charging_costs(tmp_path):
    (row,) = tables(pilots, tmp_path, drops=1)["pilots"]
    names = "charged", "best_pilot_power", "free_pilots", "better_assignment"
    charged, tuned, free, assigned = (float(row[f"{name}_rounds"]) for name in names)
    assert charged < tuned < free < assigned
    # Pilots draw 0.05 × 20 × 0.1 W, and the data 0.95 of the 1 J / 25 s that the budgets allow.
    assert float(row["pilot_over_data_energy"]) == pytest.approx(0.1 / 0.038, rel=1e-4)


def test_the_default_far_field_is_close_to_the_dense_network_and_full_power_is_cautious(tmp_path):
    written = tables(far_field, tmp_path, drops=1, users=400, reaches=(800,), large=500)
    assert abs(column(written["far_field"], "model_error_percent", far_field="mean")).max() < 1
    assert column(written["far_field"], "model_error_percent", far_field="full", problem="MaxRounds")[0] < -5
    mean, full, none = column(written["far_field_large"], "least_latency_s")
    assert none < mean < full
