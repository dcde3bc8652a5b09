import pytest

from powerctl.studies import distillation, heteromodal, split, swarm
from powerctl.studies._trials import Trials, first_at
from tests.study_files import column, tables


def test_a_mean_is_left_empty_if_a_seed_never_reached_the_goal(tmp_path):
    trials = Trials(5, 2)
    trials.repeat(
        lambda seed: {"seed_itself": seed, "cost": first_at(seed, [1, 5, 5], [10, 20, 30])}, method="a"
    )
    means, seeds = (path.read_text().splitlines() for path in trials.write(tmp_path, "trials"))
    assert (means[1:], seeds[1:]) == (["a,5.5,"], ["a,5,5,20.0", "a,6,6,"])


def test_the_distillation_study_counts_bits_and_leaks(tmp_path):
    written = tables(distillation, tmp_path, seeds=1, rounds=2, steps=20)
    assert column(written["distillation"], "bits_per_user", split="iid", method="Mix2FLD") == 30_400 + 3200
    assert column(written["distillation_budgets"], "rounds", method="FedAvg") < 2
    assert column(written["xormix"], "bits", targets="3", method="xor") == 94_656
    leaks = {row["method"]: float(row["correlation"]) for row in written["leaks"]}
    assert leaks["XOR, as sent"] < leaks["Samples that no user holds"] < 0.98 < leaks["Mixup at 0.1, as sent"]


def test_the_split_study_gives_each_batch_size_the_same_samples(tmp_path):
    written = tables(split, tmp_path, seeds=1, rounds=25)
    assert len(set(column(written["split_batches"], "mbit"))) == 1
    assert column(written["tripartite"], "mbit", split="iid", method="Synchronous SGD") == pytest.approx(
        50 * 4 * 32 * 27_274 / 1e6
    )


def test_the_heteromodal_study_charges_the_link_for_each_variants_bits(tmp_path):
    rows = tables(heteromodal, tmp_path, seeds=1, steps=10)["heteromodal"]
    assert column(rows, "bits").tolist() == [1536, 0, 1024, 512, 1536, 2048, 1024, 1536]
    assert ((column(rows, "joules") > 0) == (column(rows, "bits") > 0)).all()


def test_the_swarm_study_flies_every_exchange(tmp_path):
    rows = tables(swarm, tmp_path, seeds=1)["swarm"]
    kbit = {row["method"]: float(row["kbit"]) for row in rows if row["gusts"] == "0.1"}
    assert kbit["No learning"] == 0 < kbit["MfgFL-F"] < kbit["MfgFL-B"] < kbit["Raw states"]
