"""How the speed study times two calls against each other."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]

TURNS = 3


def seconds(*calls: Callable[[], object]) -> list[float]:
    """Each warm call's best time. They take turns, so that all meet the same load on the machine."""
    counts = [max(1, round(0.01 / timeit.timeit(call, number=1))) for call in calls]
    turns = [
        [timeit.timeit(call, number=count) / count for call, count in zip(calls, counts, strict=True)]
        for _ in range(TURNS)
    ]
    return [min(times) for times in zip(*turns, strict=True)]


def ratios(work: str, peer: str, times: Sequence[Sequence[float]]) -> Row:
    """From pairs of our time and the peer's: the medians, and the median ratio with its range."""
    ours, theirs = np.transpose(times)
    least, median, most = np.quantile(theirs / ours, [0, 0.5, 1]).tolist()
    medians = {"seconds": float(np.median(ours)), "peer_seconds": float(np.median(theirs))}
    return {"work": work, "peer": peer, **medians, "times_faster": median, "least": least, "most": most}
