"""Dense layers as functions of one flat vector of weights."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.tasks.data import Features


@dataclass(frozen=True)
class Layers:
    """Affine layers with a ReLU between each two. `sizes` runs from the inputs to the outputs.

    The weights hold one layer after another, each as a row per input and then a row of biases.
    So a network can be cut in two by cutting its weights, with `relu_last` for the lower part.
    """

    sizes: tuple[int, ...]
    relu_last: bool = False

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def initial(self, rng: np.random.Generator) -> FloatArray:
        """He's initialization."""
        drawn = [rng.normal(0, math.sqrt(2 / (a + 1)), (a + 1) * b) for a, b in pairwise(self.sizes)]
        return np.concatenate([np.zeros(0), *drawn])

    def matrices(self, weights: FloatArray) -> list[FloatArray]:
        """Each layer's weights, as a view."""
        found, start = [], 0
        for inputs, outputs in pairwise(self.sizes):
            found.append(weights[start : (start := start + (inputs + 1) * outputs)].reshape(-1, outputs))
        return found

    def forward(self, weights: FloatArray, inputs: Features) -> list[Features]:
        """The inputs, and then each layer's outputs."""
        flat = inputs.reshape(len(inputs), -1)
        values = [flat if flat.dtype.kind == "f" else flat.astype(np.float64)]
        for depth, matrix in enumerate(self.matrices(weights), start=2):
            # Matching the inputs' type spares a float64 copy of a large float32 data set.
            matched = matrix.astype(values[0].dtype, copy=False)
            outputs = values[-1] @ matched[:-1] + matched[-1]
            values.append(np.maximum(outputs, 0) if self.relu_last or depth < len(self.sizes) else outputs)
        return values

    def backward(
        self, weights: FloatArray, values: list[Features], slope: Features, *, to_inputs: bool = True
    ) -> tuple[FloatArray, Features]:
        """A loss's gradient and its slope at the inputs, from `forward`'s values and its slope at the end.

        Without `to_inputs` the slope stops above the first layer, which saves a third of that layer's work.
        """
        if self.relu_last:
            slope = slope * (values[-1] > 0)
        parts: list[Features] = []
        for depth, matrix in reversed(list(enumerate(self.matrices(weights)))):
            parts = [(values[depth].T @ slope).ravel(), slope.sum(axis=0), *parts]
            if depth:
                slope = (slope @ matrix[:-1].T) * (values[depth] > 0)
            elif to_inputs:
                slope = slope @ matrix[:-1].T
        return np.concatenate(parts, dtype=np.float64), slope
