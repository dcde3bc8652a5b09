"""Bringing the columns of a table to one scale."""

from dataclasses import dataclass

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.tasks.data import Features, Labels

# The loss curves by the square of a column's scale, so 25 times as many steps is where it starts to hurt.
_UNEQUAL = 5
# A column that differs from its least value in fewer samples, such as a pixel at the border, sets no scale.
_RARE = 0.1
# With this many features, as in an image, their sum stands in for a bias that learns slowly.
_MANY = 64


@dataclass(frozen=True, eq=False)
class Scale:
    """Each column's mean and standard deviation."""

    mean: FloatArray
    spread: FloatArray

    @classmethod
    def of(cls, values: Features) -> "Scale":
        columns = values.reshape(len(values), -1)
        span = np.subtract(columns.max(axis=0), columns.min(axis=0), dtype=np.float64)
        # A value that is rarely set would otherwise become so large that one sample upsets a step.
        spread = np.maximum(columns.std(axis=0, dtype=np.float64), span / 10)
        return cls(
            columns.mean(axis=0, dtype=np.float64), np.where(span > 0, spread, np.abs(columns[0]) + 1.0)
        )

    def apply(self, values: Features) -> Features:
        scaled = values.reshape(len(values), -1) - self.mean
        scaled /= self.spread
        return scaled.reshape(values.shape).astype(np.result_type(values, np.float32), copy=False)

    def taking_raw(self, layer: FloatArray) -> FloatArray:
        """From a layer (a row per input, then the biases) on standardized inputs, the same on raw ones."""
        weights = layer[:-1] / self.spread[:, None]
        return np.vstack([weights, layer[-1] - self.mean @ weights])

    def giving_raw(self, layer: FloatArray) -> FloatArray:
        """From a layer that gives standardized outputs, the one that gives raw ones."""
        return np.vstack([layer[:-1] * self.spread, layer[-1] * self.spread + self.mean])


def far_from_one(targets: Labels) -> bool:
    """Whether a fresh network, whose outputs are about 1, has far to go to these targets."""
    columns = targets.reshape(len(targets), -1)
    return bool(
        np.sqrt(np.mean(columns**2, axis=0)).max() > _UNEQUAL or columns.std(axis=0).max() < _UNEQUAL**-2
    )


def unequal_scales(features: Features) -> bool:
    """Whether some column varies by little next to the largest value, or all are far from the bias's 1."""
    columns = features.reshape(len(features), -1)
    low, high = columns.min(axis=0), columns.max(axis=0)
    peak = max(float(high.max()), -float(low.min()))
    spans = np.subtract(high, low, dtype=np.float64)
    many = len(spans) >= _MANY
    if many:
        spans = spans[np.mean(columns > low, axis=0) > _RARE]
    if not spans.any():
        return peak > 255
    return bool(max(peak, 1) > _UNEQUAL * spans[spans > 0].min() or peak > (255 if many else 16))
