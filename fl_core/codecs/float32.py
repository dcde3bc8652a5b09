"""Full precision: the baseline that the other codecs are measured against."""

from dataclasses import dataclass

from fl_core.arrays import FloatArray
from fl_core.codecs.base import Codec, Reader, Vector


@dataclass(frozen=True)
class Float32(Codec):
    """Every entry as a little-endian float32: 32 d bits for d entries."""

    def _encode(self, vector: Vector, peak: float) -> bytes:
        return vector.astype("<f4", copy=False).tobytes()

    def _decode(self, message: Reader, size: int) -> FloatArray:
        return message.floats(size, last=True)
