"""Classifiers as functions of one flat vector of weights, trained on cross-entropy."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.checks import check_between, check_count
from fl_core.tasks.data import Dataset, Features


class Model(Protocol):
    """What the loop needs of a model. The weights are the loop's, so a model can be used again."""

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        """The weights that a run starts from."""

    def learning_rate(self, data: Dataset) -> float:
        """A step that suits plain gradient descent on this data."""

    def scores(self, weights: FloatArray, features: Features) -> Features:
        """Each sample's logits, one column a class."""

    def loss(self, weights: FloatArray, features: Features, labels: IntArray) -> float:
        """The training objective: the mean cross-entropy plus any penalty."""

    def gradient(self, weights: FloatArray, features: Features, labels: IntArray) -> FloatArray:
        """The gradient of `loss`."""


def cross_entropy(scores: Features, labels: IntArray) -> float:
    shifted = np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64)
    return float(np.mean(np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]))


def _score_gradient(scores: Features, labels: IntArray) -> Features:
    slope: Features = np.exp(scores - scores.max(axis=1, keepdims=True))
    slope /= slope.sum(axis=1, keepdims=True)
    slope[np.arange(len(labels)), labels] -= 1
    return slope / len(labels)


def _layer(weights: FloatArray, inputs: Features) -> Features:
    """An affine layer, stored as one row of weights per input and then a row of biases."""
    flat = inputs.reshape(len(inputs), -1)
    # Matching the inputs' type spares a float64 copy of a large float32 data set.
    matrix = weights.reshape(flat.shape[1] + 1, -1).astype(flat.dtype, copy=False)
    outputs: Features = flat @ matrix[:-1] + matrix[-1]
    return outputs


def _layer_gradient(inputs: Features, slope: Features) -> Features:
    return np.concatenate([(inputs.reshape(len(inputs), -1).T @ slope).ravel(), slope.sum(axis=0)])


def _step_for(data: Dataset) -> float:
    """At zero weights the softmax loss curves by at most the samples' mean square over the classes.

    It curves more once a few classes compete for a sample, so classes past ten don't count.
    """
    mean_square = float(np.vdot(data.features, data.features)) / len(data.features)
    return min(len(data.classes), 10) / (mean_square + 1)


@dataclass(frozen=True)
class Logistic:
    """Softmax regression, with the penalty ``l2 / 2`` times the squared weights. It starts at zero."""

    l2: float = 1e-3

    def __post_init__(self) -> None:
        if self.l2 != 0:
            check_between("l2", self.l2)

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        return np.zeros((data.features[0].size + 1) * len(data.classes))

    def learning_rate(self, data: Dataset) -> float:
        return 1 / (1 / _step_for(data) + self.l2)

    def scores(self, weights: FloatArray, features: Features) -> Features:
        return _layer(weights, features)

    def loss(self, weights: FloatArray, features: Features, labels: IntArray) -> float:
        return cross_entropy(self.scores(weights, features), labels) + self.l2 / 2 * float(weights @ weights)

    def gradient(self, weights: FloatArray, features: Features, labels: IntArray) -> FloatArray:
        slope = _score_gradient(self.scores(weights, features), labels)
        return self.l2 * weights + _layer_gradient(features, slope)


@dataclass(frozen=True)
class MLP:
    """One layer of `hidden` ReLU units under a softmax."""

    hidden: int = 32

    def __post_init__(self) -> None:
        check_count("hidden", self.hidden)

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        inputs = data.features[0].size + 1
        lower = rng.normal(0, math.sqrt(2 / inputs), inputs * self.hidden)
        # A softmax that starts at zero gives the same first loss whatever the scale of the features.
        return np.concatenate([lower, np.zeros((self.hidden + 1) * len(data.classes))])

    def learning_rate(self, data: Dataset) -> float:
        return min(_step_for(data), 1.0) / 2

    def _forward(self, weights: FloatArray, features: Features) -> tuple[Features, FloatArray]:
        """The hidden units' values, and the weights of the layer above them."""
        lower, upper = np.split(weights, [(features[0].size + 1) * self.hidden])
        return np.maximum(_layer(lower, features), 0), upper

    def scores(self, weights: FloatArray, features: Features) -> Features:
        units, upper = self._forward(weights, features)
        return _layer(upper, units)

    def loss(self, weights: FloatArray, features: Features, labels: IntArray) -> float:
        return cross_entropy(self.scores(weights, features), labels)

    def gradient(self, weights: FloatArray, features: Features, labels: IntArray) -> FloatArray:
        units, upper = self._forward(weights, features)
        slope = _score_gradient(_layer(upper, units), labels)
        unit_slope = (slope @ upper.reshape(self.hidden + 1, -1)[:-1].T) * (units > 0)
        layers = _layer_gradient(features, unit_slope), _layer_gradient(units, slope)
        return np.concatenate(layers, dtype=np.float64)
