"""Ways to look into a run."""

from unittest import mock

import numpy as np

import fl_core as fl
from fl_core import training

# No default was chosen on these seeds.
SEEDS = (10, 11, 12)


def mean_accuracy(data, scheme, **options):
    return 100 * np.mean([fl.train(data, scheme=scheme, seed=seed, **options).accuracy for seed in SEEDS])


def with_learner(data, scheme, rounds=None, **options):
    """The run, and its learner as the run left it."""
    with mock.patch.object(training, "drive", wraps=training.drive) as drive:
        run = fl.train(data, scheme=scheme, budget=fl.Budget(rounds=rounds), **options)
    return run, drive.call_args.args[0]


class Losing(fl.Channel):
    """Takes a nanosecond a bit, and loses the uploads of the users that `lost` lists by round."""

    saved = ()

    def __init__(self, lost):
        self.lost = lost

    def open(self, shares, rng):
        return self

    def send(self, uploads):
        delivered = uploads.bits > 0
        delivered[self.lost.get(uploads.number, [])] = False
        return fl.Delivery(1e-9 * uploads.bits.max(), 1e-9 * uploads.bits, np.ones(len(delivered)), delivered)
