"""`powerctl solve` on many setups."""

import json
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import powerctl as pc
from powerctl.cli import sweep
from powerctl.files.sweep_files import write_sweep

SMALL = ["--users", 3, "--aps", 4, "--seed", 2, "--problem", "max-min-rate"]
GAINS = pc.deploy(3, 4, seed=2, count=30).gains_db


def alone(gains, radio=None):
    results = [pc.solve(pc.MaxMinRate((radio or pc.CellFree()).uplink(one))) for one in gains]
    return np.array([result.solution.powers for result in results])


def read_npz(path):
    with np.load(path) as saved:
        return saved["gains_db"], saved["powers"], saved["gaps"]


def read_mat(path):
    saved = loadmat(path)
    return np.moveaxis(saved["gains_db"], -1, 0), saved["powers"].T, saved["gaps"].ravel()


def read_csv(path):
    rows = np.genfromtxt(path, delimiter=",", names=True)
    gains = [[rows[f"gain_db_ap{ap}_user{user}"] for user in range(3)] for ap in range(4)]
    assert rows["setup"].tolist() == list(range(len(rows)))
    return np.moveaxis(gains, -1, 0), np.transpose([rows[f"power_user{j}"] for j in range(3)]), rows["gap"]


READERS = {"out.npz": read_npz, "out.MAT": read_mat, "out.csv": read_csv}


@pytest.mark.parametrize("name", READERS)
def test_each_format_holds_the_seeds_drops_and_their_optima(powerctl, tmp_path, name):
    status, out, _ = powerctl("solve", *SMALL, "--setups", 30, "--out", tmp_path / name)
    gains, powers, gaps = READERS[name](tmp_path / name)
    assert status == 0 and "30 optimal" in out
    assert np.array_equal(gains, GAINS) and gaps.max() <= 1e-6
    assert powers == pytest.approx(alone(GAINS), rel=1e-5)


def test_a_radio_that_builds_no_stack_is_solved_setup_by_setup(powerctl):
    answer = json.loads(powerctl("solve", *SMALL, "--setups", 6, "--receiver", "lsfd", "--json")[1])
    assert answer["statuses"] == {"optimal": 6}
    assert answer["powers"] == pytest.approx(alone(GAINS[:6], pc.CellFree(receiver="lsfd")), rel=1e-5)


@pytest.mark.parametrize("name", ["out.npz", "out.mat"])
def test_a_file_of_setups_is_solved_whole_and_its_output_gives_the_same_networks(powerctl, tmp_path, name):
    radio, pilots = pc.CellFree(antennas=2, pilots=2), np.array([np.roll([0, 1, 1], at) for at in range(5)])
    serving, correlation = GAINS[:5] > GAINS[:5].min(axis=1, keepdims=True), np.array([[1, 0.5j], [-0.5j, 1]])
    workspace = {
        "gainOverNoisedB": np.moveaxis(GAINS[:5] - radio.noise_dbm, 0, -1),
        "pilotIndex": pilots.T + 1,
        "tau_p": 2,
        "D": np.moveaxis(serving, 0, -1),
        "R": np.multiply.outer(correlation, np.ones((4, 3, 5))),
    }
    savemat(tmp_path / "setups.mat", workspace)
    matrices = np.broadcast_to(correlation, (4, 3, 2, 2))
    uplinks = [
        radio.uplink(GAINS[at], pilots[at], serving=serving[at], correlation=matrices) for at in range(5)
    ]
    expected = [pc.solve(pc.MaxMinRate(uplink)).objective for uplink in uplinks]
    for files in [tmp_path / "setups.mat", "--out", tmp_path / name], [tmp_path / name]:
        status, out, err = powerctl("solve", *files, "--problem", "max-min-rate", "--json")
        assert status == 0, err
        assert json.loads(out)["objectives"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["sweep_v1.npz", "sweep_v1.mat"])
def test_version_1_is_still_read(name):
    table = pc.read_gains(Path(__file__).with_name(name))
    assert table.gains_db == pytest.approx(GAINS[:2]) and table.settings["antennas"] == 2


def test_a_later_version_is_refused(tmp_path):
    np.savez(tmp_path / "out.npz", gains_db=GAINS, powers=[], gaps=[], version=2)
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        pc.read_gains(tmp_path / "out.npz")


def test_a_bad_setup_fails_alone(powerctl, tmp_path):
    gains = GAINS[:9].copy()
    gains[6, :, 1] = -np.inf
    np.save(tmp_path / "gains.npy", gains)
    options = "--setup-axis", "first", "--out", tmp_path / "out.npz"
    status, out, err = powerctl("solve", tmp_path / "gains.npy", *SMALL, *options)
    powers = read_npz(tmp_path / "out.npz")[1]
    assert status == 1 and "8 optimal, 1 failed" in out and "Setup 6 has no answer" in err
    assert np.isnan(powers[6]).all()
    assert np.delete(powers, 6, 0) == pytest.approx(alone(np.delete(gains, 6, 0)), rel=1e-5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_setups_that_are_done(powerctl, tmp_path, monkeypatch, number):
    def solve_many(*arguments, solve=pc.solve_many, **keywords):
        signal.raise_signal(number)
        return solve(*arguments, **keywords)

    monkeypatch.setattr(pc, "solve_many", solve_many)
    status, _, err = powerctl("solve", *SMALL, "--setups", 30, "--out", tmp_path / "out.npz")
    gains = read_npz(tmp_path / "out.npz")[0]
    assert status == 128 + number and f"Stopped after {len(gains)} of 30" in err
    assert 0 < len(gains) < 30 and np.array_equal(gains, GAINS[: len(gains)])


@pytest.mark.parametrize("name", ["out.npz", "out.mat"])
def test_writing_takes_little_more_memory_than_the_output(tmp_path, name):
    chunk = {"gains_db": np.ones((100, 20, 50)), "powers": np.ones((100, 50)), "gaps": np.ones(100)}
    tracemalloc.start()
    write_sweep(tmp_path / name, [chunk] * 100, 10_000, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (tmp_path / name).stat().st_size


def test_chunks_stay_small(powerctl, monkeypatch):
    sizes = []

    def solve_many(problem, solve=pc.solve_many, **keywords):
        sizes.append(problem.uplink.count)
        return solve(problem, **keywords)

    monkeypatch.setattr(pc, "solve_many", solve_many)
    monkeypatch.setattr(sweep, "_CHUNK_ENTRIES", 6 * 12)
    assert powerctl("solve", *SMALL, "--setups", 30)[0] == 0
    assert sum(sizes) == 30 and max(sizes) <= 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--setups 3 --out x.txt", ".npz, .mat or .csv"),
        ("--setups 1000000 --out x.mat", "limit of a .mat file"),
        ("--setups 3 --save x.json", "single result"),
        ("--setups 3 --problem bit-schedule", "chooses no powers"),
        ("--setups 3 --bits 1,2 --out x.npz", "20 users"),
        ("--setups 3 --backend gurobi --out x.csv", "unknown backend"),
        ("--setups 3 --problem min-max-latency --energy-budget 1", "does not use --energy-budget"),
    ],
)
def test_bad_options_write_nothing(powerctl, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = powerctl("solve", *arguments.split())
    assert (status, out) == (2, "") and message in err and not list(tmp_path.iterdir())
