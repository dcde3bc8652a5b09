"""A PyTorch model whose outer layers learn as if its features and targets were standardized."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.tasks.data import Dataset, Features, Labels
from fl_core.tasks.scaling import Scale, far_from_one, unequal_scales

# Enough to tell a module that has learned the raw data from one that hasn't.
_PROBE = 512


@dataclass(frozen=True, eq=False)
class Rescaled:
    """The same model and loss in other coordinates. `first` and `last` index a linear layer's weights."""

    model: Any
    first: IntArray | None
    inputs: Scale | None
    last: IntArray | None
    targets: Scale | None
    loss_unit: float = 1.0
    """Divides the gradient, so that a learning rate doesn't depend on the targets' unit."""

    deep = True

    @classmethod
    def if_needed(cls, model: Any, data: Dataset, start: FloatArray) -> "Rescaled | None":
        always = model.standardize
        inputs = always or (always is None and unequal_scales(data.features))
        targets = data.task == "regression" and (always or (always is None and far_from_one(data.labels)))
        first, last = model.outer_layers(data.features[:2]) if inputs or targets else (None, None)
        scales = (
            Scale.of(data.features) if inputs and first is not None else None,
            Scale.of(data.labels) if targets and last is not None else None,
        )
        if not any(scales):
            return None
        rescaled = cls(model, first, scales[0], last, scales[1])
        probe = [values[:: len(values) // _PROBE + 1] for values in (data.features, data.labels)]
        given, moved = model.loss(start, *probe), rescaled.loss(start, *probe)
        # Weights that already suit the raw data keep their meaning.
        if not (always or moved <= given + abs(given) / 4):
            return None
        return replace(rescaled, loss_unit=abs(moved) or 1.0) if rescaled.targets else rescaled

    @property
    def statistics(self) -> int:
        return int(self.model.statistics)

    def exported(self, weights: FloatArray) -> FloatArray:
        """The module's own weights."""
        weights = weights.copy()
        if self.inputs:
            weights[self.first] = self.inputs.taking_raw(weights[self.first])
        if self.targets:
            weights[self.last] = self.targets.giving_raw(weights[self.last])
        return weights

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        return np.asarray(self.model.initial(data, rng))

    def learning_rate(self, data: Dataset) -> float:
        return float(self.model.learning_rate(data))

    def scores(self, weights: FloatArray, features: Features) -> Features:
        return np.asarray(self.model.scores(self.exported(weights), features))

    def loss(self, weights: FloatArray, features: Features, labels: Labels) -> float:
        return float(self.model.loss(self.exported(weights), features, labels))

    def gradient(self, weights: FloatArray, features: Features, labels: Labels) -> FloatArray:
        gradient: FloatArray = self.model.gradient(self.exported(weights), features, labels)
        if self.targets:
            gradient[self.last] *= self.targets.spread
        if self.inputs:
            layer = gradient[self.first]
            layer[:-1] = (layer[:-1] - np.outer(self.inputs.mean, layer[-1])) / self.inputs.spread[:, None]
            gradient[self.first] = layer
        gradient[: len(gradient) - self.statistics] /= self.loss_unit
        return gradient
