"""Labelled data, with a part held out for measuring accuracy."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fl_core.checks import check_between

#: Real numbers, or whole numbers such as token ids.
Features = NDArray[Any]
#: Indices of classes, rows of class probabilities, or the targets of a regression.
Labels = NDArray[Any]
TaskKind = Literal["classification", "regression"]

MAX_CLASSES = 10_000
# Updates travel as float32, which ends at 3e38.
LARGEST_VALUE = 1e30

_FOR_TARGETS = 'For numbers to predict, pass task="regression" (--task regression)'


@dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """Samples along the first axis, in any shape, each with a class or with the targets of a regression.

    Classes may be numbers or strings. They are stored as indices into `classes`, the sorted distinct
    labels. Bytes (``uint8``) are taken as pixels and divided by 255; other features are left as given.

    :param task: Classification by default, but labels that look like measurements are then refused.
    :param owners: Each training sample's user, kept for ``train(split=data.owners)``.
    """

    features: Features
    labels: Labels
    test_features: Features
    test_labels: Labels
    classes: NDArray[np.generic]
    task: TaskKind
    owners: NDArray[np.generic] | None

    def __init__(
        self,
        features: ArrayLike,
        labels: ArrayLike,
        test_features: ArrayLike,
        test_labels: ArrayLike,
        task: TaskKind | None = None,
        owners: ArrayLike | None = None,
    ) -> None:
        features, labels = _checked("", features, labels, task)
        test_features, test_labels = _checked("test_", test_features, test_labels, task)
        for name, one, other in [("samples", features, test_features), ("labels", labels, test_labels)]:
            if one.shape[1:] != other.shape[1:]:
                shapes = f"{one.shape[1:]} and {other.shape[1:]}"
                raise ValueError(f"training and test {name} differ in shape: {shapes}")
        classes: NDArray[np.generic] = np.zeros(0)
        if task != "regression":
            classes, labels, test_labels = _as_classes(labels, test_labels, certain=task is not None)
        owners = _checked_owners(owners, len(labels))
        stored = features, labels, test_features, test_labels, classes, task or "classification", owners
        for name, value in zip(self.__dataclass_fields__, stored, strict=True):
            object.__setattr__(self, name, value)

    @property
    def outputs(self) -> int:
        """The number of classes, or of targets."""
        return self.labels[0].size if self.task == "regression" else len(self.classes)

    @classmethod
    def holding_out(
        cls,
        features: ArrayLike,
        labels: ArrayLike,
        fraction: float = 0.2,
        seed: int = 0,
        task: TaskKind | None = None,
        owners: ArrayLike | None = None,
    ) -> "Dataset":
        """Shuffle the samples, and keep a fraction of them for measuring accuracy."""
        check_between("fraction", fraction, 0, 1)
        features, labels = _checked("", features, labels, task)
        owners = _checked_owners(owners, len(labels))
        order = np.random.default_rng(seed).permutation(len(labels))
        test, kept = np.split(order, [max(1, round(fraction * len(labels)))])
        if not len(kept):
            raise ValueError(f"holding out {len(test)} of {len(labels)} samples leaves none to train on")
        owners = None if owners is None else owners[kept]
        return cls(features[kept], labels[kept], features[test], labels[test], task, owners)

    @classmethod
    def from_torch(cls, train: Any, test: Any = None, task: TaskKind | None = None) -> "Dataset":
        """Read PyTorch data sets of (sample, label) pairs whole. Without `test`, a fifth is held out."""
        if test is None:
            return cls.holding_out(*_stacked(train), task=task)
        return cls(*_stacked(train), *_stacked(test), task=task)


def _stacked(source: Any) -> tuple[Features, Labels]:
    if hasattr(source, "batch_sampler"):
        raise ValueError("a DataLoader gives batches: pass its .dataset")
    items = iter(source) if hasattr(source, "__iter__") else (source[index] for index in range(len(source)))
    pairs = list(items)
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("the data set must give (sample, label) pairs, and at least one")
    samples, labels = ([np.asarray(value) for value in column] for column in zip(*pairs, strict=True))
    if len(shapes := {sample.shape for sample in samples}) > 1:
        raise ValueError(
            f"samples differ in shape, such as {min(shapes)} and {max(shapes)}: pad or crop them"
        )
    return np.stack(samples), np.stack(labels)


def _checked(
    prefix: str, features: ArrayLike, labels: ArrayLike, task: str | None
) -> tuple[Features, Labels]:
    if task not in (None, "classification", "regression"):
        raise ValueError(f"task must be 'classification' or 'regression', not {task!r}")
    samples, answers = np.asarray(features), np.asarray(labels)
    if samples.dtype.kind not in "fiub":
        raise ValueError(f"{prefix}features must be real numbers, not {samples.dtype}")
    if samples.ndim < 2 or samples.size == 0:
        raise ValueError(f"{prefix}features must have one sample a row, but their shape is {samples.shape}")
    if answers.dtype == object:
        # As pandas keeps text.
        answers = np.array(answers.tolist())
    if answers.shape == (len(samples), 1):
        answers = answers.ravel()
    if answers.shape[:1] != (len(samples),) or answers.ndim > (2 if task == "regression" else 1):
        each = "a target, or a row of targets," if task == "regression" else "one class"
        raise ValueError(
            f"{prefix}labels must hold {each} for each of {len(samples)} samples, "
            f"but their shape is {answers.shape}"
        )
    if task == "regression":
        if answers.dtype.kind not in "fiub" or not answers.size:
            raise ValueError(f"{prefix}labels of a regression must be real numbers, not {answers.dtype}")
        answers = answers.astype(np.float64)
        _check_range(f"{prefix}labels", answers)
    elif answers.dtype == object:
        raise ValueError(f"{prefix}labels must all be numbers or all be strings, with none missing")
    elif (
        answers.dtype.kind == "f"
        and not (whole := np.isfinite(answers) & (answers == np.rint(answers))).all()
    ):
        raise ValueError(
            f"{prefix}labels must be classes, but sample {whole.argmin()} has {answers[~whole][0]}. "
            + _FOR_TARGETS
        )
    _check_range(f"{prefix}features", samples)
    if samples.dtype == np.uint8:
        return samples / np.float32(255), answers
    if samples.dtype.kind in "iu" and np.can_cast(samples.dtype, np.int64):
        return samples.astype(np.int64, copy=False), answers
    return samples.astype(np.float32 if samples.dtype == np.float32 else np.float64, copy=False), answers


def _check_range(name: str, values: Features) -> None:
    if values.dtype.kind != "f":
        return
    rows = values.reshape(len(values), -1)
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1)).astype(np.float64)
    if not (finite := np.isfinite(peaks)).all():
        raise ValueError(f"{name} of sample {finite.argmin()} hold NaN or infinity")
    if peaks.max() > LARGEST_VALUE:
        raise ValueError(
            f"{name} of sample {peaks.argmax()} reach {peaks.max():.3g}, and training overflows above "
            f"{LARGEST_VALUE:g}. Rescale them, or remove a value that stands for a missing one"
        )


def _checked_owners(owners: ArrayLike | None, samples: int) -> NDArray[np.generic] | None:
    if owners is not None and np.shape(owners) != (samples,):
        raise ValueError(f"owners must name a user for each of {samples} samples, not {np.shape(owners)}")
    return None if owners is None else np.asarray(owners)


def _as_classes(labels: Labels, test_labels: Labels, *, certain: bool) -> tuple[Labels, Labels, Labels]:
    """The distinct labels, and the training and the test labels as indices into them."""
    both = np.concatenate([labels, test_labels])
    classes, indices, counts = np.unique(both, return_inverse=True, return_counts=True)
    # Measurements rarely repeat, and a class with a sample or two can't be both learned and tested.
    if not certain and both.dtype.kind in "fiu" and len(classes) > 20 and np.mean(counts <= 2) > 0.25:
        raise ValueError(
            f"the {len(both)} labels take {len(classes)} values, many of them once or twice. {_FOR_TARGETS}. "
            'If they are classes, pass task="classification"'
        )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"labels must name 2 to {MAX_CLASSES} classes, not {len(classes)}")
    trained, tested = np.split(indices, [len(labels)])
    unseen = ~np.isin(tested, trained)
    if unseen.mean() > 0.5 or (
        unseen.any() and (labels.dtype.kind in "US") != (test_labels.dtype.kind in "US")
    ):
        raise ValueError(
            f"{unseen.sum()} of {len(tested)} test labels, such as {test_labels[unseen][0].item()!r}, are "
            f"not among the training labels, such as {labels[0].item()!r}. Write the classes alike in both"
        )
    return classes, trained, tested
