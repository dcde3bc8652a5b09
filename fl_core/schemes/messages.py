"""The bytes of a message that is not a model update: numbers, labels and pixels, one field after another."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.arrays import FloatArray, IntArray
from fl_core.codecs.base import LARGEST, Reader
from fl_core.schemes.base import Diverged

Pixels = NDArray[np.uint8]

NUMBER = np.dtype("<f4")
LABEL = np.dtype("<u2")
NUMBER_BITS = 8 * NUMBER.itemsize


def write(*fields: NDArray[Any]) -> bytes:
    """Real numbers take 32 bits, pixels (``uint8``) take 8, and other whole numbers are labels of 16."""
    parts = []
    for field in fields:
        if field.dtype.kind == "f" and not np.abs(field).max(initial=0) <= LARGEST:
            raise Diverged("a user's message overflowed")
        kind = NUMBER if field.dtype.kind == "f" else field.dtype if field.dtype == np.uint8 else LABEL
        parts.append(field.astype(kind).tobytes())
    return b"".join(parts)


class Fields(Reader):
    """Reads the fields back in the order in which they were written. The receiver knows their shapes."""

    def _field(self, kind: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        return self.take(kind.itemsize * math.prod(shape)).view(kind).reshape(shape)

    def numbers(self, *shape: int) -> FloatArray:
        return self._field(NUMBER, shape).astype(np.float64)

    def labels(self, *shape: int) -> IntArray:
        return self._field(LABEL, shape).astype(np.int64)

    def pixels(self, *shape: int) -> Pixels:
        return self._field(np.dtype(np.uint8), shape)


def bits_of(messages: dict[int, bytes], users: int) -> IntArray:
    return np.array([8 * len(messages.get(user, b"")) for user in range(users)])


def are_pixels(features: NDArray[Any]) -> bool:
    return bool(features.min() >= 0 and features.max() <= 1)


def to_pixels(features: NDArray[Any]) -> Pixels:
    return np.asarray(np.rint(255.0 * features), dtype=np.uint8)
