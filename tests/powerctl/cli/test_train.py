import csv
import json
import signal
import sys

import numpy as np
import pytest

import fl_core as fl
import powerctl as pc
from powerctl import links
from powerctl.cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `powerctl train` in an empty folder, and gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(options):
        monkeypatch.setattr(sys, "argv", ["powerctl", "train", *options.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_json_and_csv_hold_the_same_run_and_its_costs_can_be_recomputed(command, tmp_path):
    status, out, _ = command(
        "--users 5 --seed 3 --energy-budget 1e-5 --latency-budget 3e-4 --json --csv h.csv"
    )
    run, uplink = json.loads(out), pc.CellFree().drop(users=5, seed=3)
    rows = list(csv.DictReader((tmp_path / "h.csv").read_text().splitlines()))
    assert status == 0
    assert run["rounds"] == len(rows) > 1
    assert run["loss"] == run["history"][-1]["loss"]
    for past, row in zip(run["history"], rows, strict=True):
        airtime = past["bits"] / uplink.rates(past["powers"])
        assert (past["latency"], past["energy"]) == pytest.approx((airtime.max(), airtime @ past["powers"]))
        assert (past["loss"], past["bits"][4]) == (float(row["loss"]), int(row["bits_4"]))


def test_a_gain_file_sets_the_users(command, tmp_path):
    np.savetxt(tmp_path / "gains.csv", [[-90, -100, -110], [-105, -95, -100]], delimiter=",")
    run = json.loads(command("gains.csv --rounds 1 --codec float32 --json")[1])
    fastest = pc.MinMaxLatency(pc.CellFree().uplink([[-90, -100, -110], [-105, -95, -100]]), bits=32 * 650)
    assert run["latency"] == pytest.approx(pc.solve(fastest).objective)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (
            "--codec top-q --fraction 0.1 --error-feedback --model mlp --split sorted "
            "--link csma --packet-bits 500",
            {
                "codec": fl.TopQ(0.1),
                "coding": fl.ErrorFeedback(),
                "model": fl.MLP(),
                "split": "sorted",
                "link": links.CsmaLink(packet_bits=500),
            },
        ),
        (
            "--codec mixed --bits 3 --threshold 0.4 --optimizer adagrad --steps 2 --batch 8 "
            "--link aloha --model-last",
            {
                "codec": fl.MixedResolution(3, 0.4),
                "optimizer": fl.AdaGrad(steps=2, batch=8),
                "link": links.AlohaLink(model_first=False),
            },
        ),
        (
            "--bits alaq --warmup 1 --link ofdma --arrivals 2 --patience 1 --computation",
            {
                "bits": links.AlaqBits(warmup=1),
                "link": links.OfdmaLink(),
                "participation": fl.FirstArrivals(2, 1),
                "computation": fl.Computation(),
            },
        ),
        (
            "--codec aquila --skip --split dirichlet --concentration 2 --link scheduled --blocks 2",
            {
                "codec": fl.Aquila(),
                "coding": fl.Innovation(skip=True),
                "split": fl.Dirichlet(2),
                "link": links.ScheduledLink(blocks=2),
            },
        ),
        (
            "--codec laq --link ofdma --stop causal --beta 0.9999 --window 2 --cost energy",
            {"codec": fl.Uniform(4), "link": links.OfdmaLink(), "stop": fl.CausalStop(0.9999, 2, "energy")},
        ),
    ],
)
def test_options_mean_what_the_python_api_does(command, digits, options, settings):
    shown = json.loads(command(f"{options} --users 4 --rounds 4 --seed 1 --json")[1])
    run = fl.train(digits, users=4, budget=fl.Budget(rounds=4), seed=1, **settings)
    names = "rounds", "loss", "energy", "latency", "bits", "stopped_by"
    assert [shown[name] for name in names] == [getattr(run, name) for name in names]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--learning-rate 1e6", "diverged"),
        ("--link aloha --background-probability 0.5 --model-last --slot-limit 2000", "overloaded"),
        ("--energy-budget 1e-12", "Round 1 needs"),
    ],
)
def test_the_summary_says_why_the_run_ended(command, options, words):
    assert words in command(options)[1]


def test_ctrl_c_keeps_the_history(command, monkeypatch, tmp_path):
    send, sent = links.OfdmaLink.airtime, []

    def press_in_round_three(*arguments):
        sent.append(arguments)
        if len(sent) == 3:
            signal.raise_signal(signal.SIGINT)
        return send(*arguments)

    monkeypatch.setattr(links.OfdmaLink, "airtime", press_in_round_three)
    status, out, _ = command("--link ofdma --users 2 --json --csv h.csv")
    run = json.loads(out)
    assert (status, run["stopped_by"], run["rounds"]) == (130, "interrupted", 3)
    assert len((tmp_path / "h.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--link aloha --power max-rounds", "on aloha users send at a fixed power"),
        ("gains.csv --link ofdma", "a gain file describes the cell-free network"),
        ("--link csma --antennas 8", "--antennas describes the cell-free network"),
        ("--packet-bits 100", "only applies to --link aloha or csma"),
        ("--codec emq --bits 4", "emq has no width"),
        ("--codec mixed --bits alaq", "give a whole number"),
        ("--bits 33", "from 1 to 32"),
        ("--bits planned", "energy budget"),
        ("--codec laq --error-feedback", "already resends"),
        ("--skip", "only applies to --codec laq or aquila"),
        ("--optimizer gd --batch 8", "gd takes the whole shard"),
        ("--beta 0.1", "only applies to --stop causal"),
        ("--stop causal --beta 0", "beta must be"),
        ("--arrivals 5", "finish together"),
        ("--power full --backend scipy", "solves nothing"),
        ("--codec zip", "Choose from"),
        ("--energy-budget -1", "energy budget"),
        ("--csv missing/h.csv", "can't write"),
    ],
)
def test_senseless_options_are_refused_with_the_reason(command, options, cause):
    status, out, err = command(options)
    assert (status, out) == (2, "")
    assert cause in err
