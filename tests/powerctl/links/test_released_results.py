import numpy as np
import pytest

import fl_core as fl
import powerctl as pc
from powerctl import links

# Release 0.1.0 gave the expected values, from these same settings.
CASES = {
    "cell-free": {
        "link": links.CellFreeLink(pc.CellFree().drop(users=6, seed=0)),
        "codec": fl.EMQ(),
        "coding": fl.Direct(),
        "optimizer": fl.AdaDelta(steps=2, max_steps=5),
        "model": fl.MLP(),
        "split": fl.Dirichlet(),
    },
    "ofdma": {
        "link": links.OfdmaLink(error_probability=0.2),
        "bits": links.AlaqBits(),
        "optimizer": fl.GradientDescent(),
        "participation": fl.FirstArrivals(4, patience=2),
    },
    "aloha": {
        "link": links.AlohaLink(),
        "codec": fl.TopQ(0.1),
        "coding": fl.ErrorFeedback(),
        "computation": fl.Computation(),
    },
    "scheduled": {"link": links.ScheduledLink(blocks=3), "seed": 4},
}


def summary(digits, case):
    run = fl.train(digits, users=6, budget=fl.Budget(10, 100, 8), **CASES[case])
    table = np.array([[value or 0 for value in row.values()] for row in run.rows()])
    return [
        run.weights @ np.sin(np.arange(len(run.weights))),
        run.loss,
        run.energy,
        run.latency,
        run.bits,
        table.sum(),
    ]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (
            "cell-free",
            [-0.721992340025, 1.13961289534, 0.00023253741809, 0.0023253741809, 490352.0, 490454.741875],
        ),
        ("ofdma", [0.241859036159, 1.53368599974, 0.00367215558681, 0.003315, 438336.0, 438549.71397]),
        ("aloha", [0.0738563881325, 0.707732798537, 0.06724, 0.262, 115496.0, 115601.534909]),
        ("scheduled", [0.234195141036, 0.73937498365, 0.096638988243, 0.32212996081, 499200.0, 499266.43909]),
    ],
)
def test_with_the_same_settings_fedavg_gives_the_first_releases_weights_and_rows(digits, case, expected):
    assert summary(digits, case) == pytest.approx(expected, rel=1e-7)
