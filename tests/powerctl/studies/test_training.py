import pytest

from powerctl.studies import alaq, codec_speed, emq, straggler
from tests.study_files import tables


@pytest.mark.parametrize(("study", "best"), [(straggler, "min-max-latency"), (emq, "max-rounds")])
def test_no_policy_gets_more_rounds_than_the_optimal_one(tmp_path, study, best):
    (rows,) = tables(study, tmp_path, seeds=1, users=3, scale=0.03).values()
    for first in range(0, len(rows), len(study.POLICIES)):
        rounds = {row["policy"]: int(row["rounds"]) for row in rows[first : first + len(study.POLICIES)]}
        assert rounds[best] == max(rounds.values())
    assert max(int(row["rounds"]) for row in rows) > 1
    assert all(float(row["latency"]) <= float(row["latency_budget"]) for row in rows)


def test_alaq_measures_each_policy_against_the_best_fixed_width(tmp_path):
    rows = tables(alaq, tmp_path, seeds=1, users=3, rounds=[4])["alaq"]
    assert len(rows) == 2 * 11
    for case in (rows[:11], rows[11:]):
        best = min(float(row["loss"]) for row in case[:8])
        assert [float(row["loss_over_best_fixed"]) for row in case] == [
            float(row["loss"]) / best for row in case
        ]


def test_codec_speed_counts_real_bytes(tmp_path):
    bits = {
        row["codec"]: float(row["bits_per_entry"])
        for row in tables(codec_speed, tmp_path, size=800, repeats=1)["codec_speed"]
    }
    assert (bits["float32"], bits["laq"]) == (32, 4.04)
