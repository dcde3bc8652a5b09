"""What every method has in common: its interface, and the messages that it pays for."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fl_core.arrays import FloatArray
from fl_core.checks import store_count
from fl_core.codecs.uniform import grid_positions, grid_values
from fl_core.decentralized.layout import Layout
from fl_core.decentralized.losses import Loss

FLOAT_BITS = 32


class Step(NamedTuple):
    """The state after one iteration, and what the iteration cost."""

    models: FloatArray
    duals: FloatArray | None
    messages: int
    bits: int
    energy: float
    server: FloatArray | None = None
    """The server's own model, where it keeps one apart from the workers'."""


class Workers(Protocol):
    """What ADMM with a server needs of its workers: a start, and a local solve that may be inexact."""

    workers: int
    size: int

    def first_models(self) -> FloatArray: ...

    def minimize(
        self, group: NDArray[np.intp], linear: FloatArray, penalty: FloatArray, start: FloatArray
    ) -> FloatArray: ...


class Method(Protocol):
    def steps(self, loss: Loss, layout: Layout, rng: np.random.Generator) -> Iterator[Step]:
        """Iterate without end, from all-zero models."""
        ...


def store_width(method: object, bits: int | None) -> None:
    """Check a method's `bits`, and store it as an int."""
    if bits is None:
        return
    if bits == 1:
        raise ValueError(
            "bits must be at least 2: a 1-bit grid has only its two ends, so its rounding error is "
            "larger than the change that it encodes and the iteration diverges"
        )
    store_count(method, "bits", 2, FLOAT_BITS)


def message_bits(size: int, bits: int | None) -> int:
    """The published count: a float per entry, or ``bits`` per entry and a float for the radius."""
    return FLOAT_BITS * size if bits is None else bits * size + FLOAT_BITS


def received(vectors: FloatArray, held: FloatArray, bits: int | None, rng: np.random.Generator) -> FloatArray:
    """What a receiver that holds ``held`` makes of each row, sent as a change on the ``bits``-bit grid.

    Rounding is random, so the result is unbiased.
    """
    if bits is None:
        return vectors.copy()
    decoded = held.copy()
    for row, change in zip(decoded, vectors - held, strict=True):
        radius = float(np.abs(change).max())
        if radius > 0:
            indices = np.floor(grid_positions(change, radius, bits) + rng.random(change.size))
            row += grid_values(np.minimum(indices, 2**bits - 1), radius, bits)
    return decoded
