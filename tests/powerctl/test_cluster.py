"""A sweep of stacks on a real Dask cluster, whose workers build their own networks."""

import os

import numpy as np
import pytest

import powerctl as pc

distributed = pytest.importorskip("distributed")


def test_two_workers_label_the_same_networks_as_one_process():
    # Defined here, so that it is sent by value: the workers can't import the tests.
    def label(first, count):
        stack = pc.CellFree().drop(users=8, seed=5, count=count, first=first)
        results = pc.solve_many(pc.MaxRounds(stack, 1e6, 1, 25))
        return os.getpid(), results.powers, results.objectives, results.gaps

    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        workers = list(client.nthreads())
        parts = [(0, 1), (1, 1299), (1300, 450), (1750, 250)]
        futures = [client.submit(label, *part, workers=workers[at % 2]) for at, part in enumerate(parts)]
        processes, powers, objectives, gaps = zip(*client.gather(futures), strict=True)
        stack = pc.CellFree().drop(users=8, seed=5, count=2000)
        sent = pc.solve_many(pc.MaxRounds(stack, 1e6, 1, 25), executor=client.get_executor())
    assert len(set(processes) - {os.getpid()}) == 2
    assert np.concatenate(gaps).max() <= 1e-6
    _, whole, best, _ = label(0, 2000)
    np.testing.assert_allclose(np.concatenate(powers), whole, 1e-9)
    np.testing.assert_allclose(np.concatenate(objectives), best, 1e-12)
    np.testing.assert_array_equal(sent.powers, whole)
