"""Labelled data, with a part held out for measuring accuracy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fl_core.arrays import IntArray
from fl_core.checks import check_between

Features = NDArray[np.floating]

MAX_CLASSES = 10_000


@dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """Samples along the first axis, in any shape, with one class label each.

    Labels may be numbers or strings. They are stored as indices into `classes`, the sorted distinct
    labels. Bytes (``uint8``) are taken as pixels and divided by 255; other features are left as given.
    """

    features: Features
    labels: IntArray
    test_features: Features
    test_labels: IntArray
    classes: NDArray[np.generic]

    def __init__(
        self, features: ArrayLike, labels: ArrayLike, test_features: ArrayLike, test_labels: ArrayLike
    ) -> None:
        features, labels = _checked("", features, labels)
        test_features, test_labels = _checked("test_", test_features, test_labels)
        if features.shape[1:] != test_features.shape[1:]:
            shapes = f"{features.shape[1:]} and {test_features.shape[1:]}"
            raise ValueError(f"training and test samples differ in shape: {shapes}")
        classes, indices = np.unique(np.concatenate([labels, test_labels]), return_inverse=True)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise ValueError(f"labels must name 2 to {MAX_CLASSES} classes, not {len(classes)}")
        stored = features, indices[: len(labels)], test_features, indices[len(labels) :], classes
        for name, array in zip(self.__dataclass_fields__, stored, strict=True):
            object.__setattr__(self, name, array)

    @classmethod
    def holding_out(
        cls, features: ArrayLike, labels: ArrayLike, fraction: float = 0.2, seed: int = 0
    ) -> "Dataset":
        """Shuffle the samples, and keep a fraction of them for measuring accuracy."""
        check_between("fraction", fraction, 0, 1)
        features, labels = _checked("", features, labels)
        order = np.random.default_rng(seed).permutation(len(labels))
        test, kept = np.split(order, [max(1, round(fraction * len(labels)))])
        return cls(features[kept], labels[kept], features[test], labels[test])


def _checked(prefix: str, features: ArrayLike, labels: ArrayLike) -> tuple[Features, NDArray[np.generic]]:
    samples, names = np.asarray(features), np.asarray(labels)
    if samples.dtype.kind not in "fiub":
        raise ValueError(f"{prefix}features must be real numbers, not {samples.dtype}")
    if samples.ndim < 2 or samples.size == 0:
        raise ValueError(f"{prefix}features must have one sample a row, but their shape is {samples.shape}")
    if names.shape not in [(len(samples),), (len(samples), 1)]:
        raise ValueError(
            f"{prefix}labels must hold one class for each of {len(samples)} samples, "
            f"but their shape is {names.shape}"
        )
    if names.dtype.kind == "f" and not (whole := np.isfinite(names) & (names == np.rint(names))).all():
        raise ValueError(
            f"{prefix}labels must be classes, but sample {whole.argmin()} has {names[~whole][0]}"
        )
    if not (finite := np.isfinite(samples).reshape(len(samples), -1).all(axis=1)).all():
        raise ValueError(f"{prefix}features of sample {finite.argmin()} hold NaN or infinity")
    if samples.dtype == np.uint8:
        samples = samples / np.float32(255)
    return samples.astype(
        np.float32 if samples.dtype == np.float32 else np.float64, copy=False
    ), names.ravel()
