"""The mean loss of a batch, and its slope in the model's outputs."""

import numpy as np

from fl_core.tasks.data import Features, Labels


def softmax(scores: Features) -> Features:
    shares: Features = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def cross_entropy(scores: Features, labels: Labels) -> float:
    """A label is a class's index, or a row of class probabilities."""
    shifted = np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64)
    right = shifted[np.arange(len(labels)), labels] if labels.ndim == 1 else (shifted * labels).sum(axis=1)
    return float(np.mean(np.log(np.exp(shifted).sum(axis=1)) - right))


def cross_entropy_slope(scores: Features, labels: Labels) -> Features:
    slope = softmax(scores)
    if labels.ndim == 1:
        slope[np.arange(len(labels)), labels] -= 1
    else:
        slope -= labels
    return slope / len(labels)


def squared_error(outputs: Features, targets: Labels) -> float:
    """The mean over samples and targets."""
    return float(np.mean(np.subtract(outputs, targets.reshape(outputs.shape), dtype=np.float64) ** 2))


def squared_error_slope(outputs: Features, targets: Labels) -> Features:
    slope: Features = 2 * (outputs - targets.reshape(outputs.shape)) / outputs.size
    return slope
