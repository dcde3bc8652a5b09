"""The interface of a codec, and the checks that every codec shares."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.floating]


class Codec(ABC):
    """Turns a vector into bytes, from which the server decodes it knowing only its size."""

    @abstractmethod
    def encode(self, vector: ArrayLike) -> bytes:
        """The message for a vector of finite numbers."""

    @abstractmethod
    def decode(self, data: bytes, size: int) -> Vector:
        """The `size` entries that a message stands for. A message of the wrong length is refused."""
