"""The fast paths over a stack of networks, in one call that releases the GIL."""

import numpy as np

from powerctl.compiled import kernel
from powerctl.native.deadline import earliest_deadline
from powerctl.native.linear_algebra import copy
from powerctl.native.straggler import best_trade_off
from powerctl.native.weighted_sum import least_weighted_sum
from problems.checks import Matrix


@kernel
def each_member(
    coupling: Matrix,
    noise: Matrix,
    load: Matrix,
    compute_time: Matrix,
    max_power: Matrix,
    shared_limits: Matrix,
    batteries: Matrix,
    deadline: Matrix | None,
    trade_off: Matrix | None,
    weighted_sum: Matrix | None,
) -> Matrix:
    """One of the last three holds a row of scalar arguments per network, and so chooses the kernel.

    Numba drops the branches of those that are None, so only that kernel is compiled.
    """
    fractions = np.empty(noise.shape)
    for at in range(len(noise)):
        network = (
            coupling[at],
            noise[at],
            load[at],
            compute_time[at],
            max_power[at],
            shared_limits,
            batteries[at],
        )
        if deadline is not None:
            row = deadline[at]
            copy(earliest_deadline(*network, row[0], row[1], row[2], row[3], row[4]), fractions[at])
        if trade_off is not None:
            row = trade_off[at]
            copy(best_trade_off(*network, row[0], row[1], row[2], row[3], row[4]), fractions[at])
        if weighted_sum is not None:
            row = weighted_sum[at]
            copy(
                least_weighted_sum(*network[:3], max_power[at], row[1], row[2], row[3], row[4]), fractions[at]
            )
    return fractions
