"""A model and its data, as a run trains and measures them."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.tasks.data import Dataset
from fl_core.tasks.local import LocalStep, User
from fl_core.tasks.models import DenseModel, Model
from fl_core.tasks.rescaled import Rescaled
from fl_core.tasks.scaling import Scale, unequal_scales


class Task:
    """Train on `data` and `model`, and hand the weights over through `exported`.

    The weights that are trained are those for standardized targets and, if their scales are unequal, for
    standardized features. So the codec, too, sees weights on one scale.
    """

    def __init__(self, data: Dataset, model: Model) -> None:
        self._inputs: Scale | None = None
        self._targets: Scale | None = None
        if isinstance(model, DenseModel):
            if data.task == "regression":
                model, self._targets = replace(model, regression=True), Scale.of(data.labels)
            if unequal_scales(data.features) if model.standardize is None else model.standardize:
                self._inputs = Scale.of(data.features)
        self.data, self.model = copy.copy(data), model
        for scale, name in [(self._inputs, "features"), (self._targets, "labels")]:
            if scale:
                for part in (name, f"test_{name}"):
                    object.__setattr__(self.data, part, scale.apply(getattr(data, part)))
        # The loss is reported in the targets' own units.
        self._loss_unit = float(np.mean(self._targets.spread**2)) if self._targets else 1.0
        regression = data.task == "regression"
        #: The loss of a model that ignores the features.
        self.chance_loss = float(data.labels.var(axis=0).mean()) if regression else math.log(data.outputs)

    @property
    def statistics(self) -> int:
        """How many entries at the end of the weights are statistics. Ask after `initial`."""
        return int(getattr(self.model, "statistics", 0))

    def initial(self, rng: np.random.Generator) -> FloatArray:
        weights = self.model.initial(self.data, rng)
        self._check_overrides(weights)
        if hasattr(self.model, "outer_layers"):
            self.model = Rescaled.if_needed(self.model, self.data, weights) or self.model
        return weights

    def users(
        self, shards: Sequence[IntArray], optimizer: LocalStep, rngs: Iterable[np.random.Generator]
    ) -> list[User]:
        rate = getattr(optimizer, "learning_rate", None) or self.model.learning_rate(self.data)
        return [
            User(self.data.features[shard], self.data.labels[shard], self.model, optimizer, rate, rng)
            for shard, rng in zip(shards, rngs, strict=True)
        ]

    def measure(self, weights: FloatArray) -> tuple[float, float]:
        """The loss on the training data, and the accuracy on the held-out data: R² for a regression."""
        data = self.data
        loss = self._loss_unit * self.model.loss(weights, data.features, data.labels)
        scores = self.model.scores(weights, data.test_features)
        if data.task == "regression":
            targets = data.test_labels.reshape(len(scores), -1)
            error, variance = (
                np.mean((scores.reshape(targets.shape) - targets) ** 2, axis=0),
                targets.var(axis=0),
            )
            # As in scikit-learn, a constant target scores 1 if it is met and 0 if not.
            accuracy = 1 - np.mean(np.divide(error, variance, out=1.0 * (error != 0), where=variance > 0))
        else:
            accuracy = np.mean(scores.argmax(axis=1) == data.test_labels)
        return math.inf if math.isnan(loss) else loss, -math.inf if np.isnan(accuracy) else float(accuracy)

    def exported(self, weights: FloatArray) -> FloatArray:
        """The same model on the features and targets as they were given. Each row is a model of its own."""
        if weights.ndim == 2:
            return np.array([self.exported(row) for row in weights])
        if isinstance(self.model, Rescaled):
            return self.model.exported(weights)
        if isinstance(self.model, DenseModel) and (self._inputs or self._targets):
            weights = weights.copy()
            matrices = self.model.layers(self.data).matrices(weights)
            if self._inputs:
                matrices[0][:] = self._inputs.taking_raw(matrices[0])
            if self._targets:
                matrices[-1][:] = self._targets.giving_raw(matrices[-1])
        return weights

    def _check_overrides(self, weights: FloatArray) -> None:
        """Refuse a subclass that changes the objective but inherits the gradient of the old one."""
        kind = type(self.model)
        trainer = next((base for base in kind.__mro__ if "gradient" in vars(base)), kind)
        if not trainer.__module__.startswith("fl_core."):
            return
        features, labels = self.data.features[:16], self.data.labels[:16]
        for name, batch in [("loss", (features, labels)), ("scores", (features,))]:
            own, inherited = getattr(kind, name), getattr(trainer, name)
            if own is inherited:
                continue
            # Zero weights would hide a penalty.
            moved = weights + np.random.default_rng(0).uniform(0, 0.1, len(weights))
            if not np.array_equal(own(self.model, moved, *batch), inherited(self.model, moved, *batch)):
                raise ValueError(
                    f"{kind.__name__} overrides {name} but not gradient, so it would train on another loss "
                    "than it reports. Override gradient too, or use TorchModel(module, loss=...)"
                )
