import numpy as np
import pytest
from sklearn.datasets import load_diabetes

from fl_core import Dataset

FEATURES, LABELS = np.arange(20.0).reshape(10, 2), np.arange(10) % 2


def test_targets_are_not_taken_for_classes():
    features, targets = load_diabetes(return_X_y=True)
    for labels in (targets, targets.astype(int), targets / 7):
        with pytest.raises(ValueError, match='task="regression"'):
            Dataset.holding_out(features, labels)
    assert Dataset.holding_out(features, targets, task="regression").outputs == 1
    assert Dataset(features, targets, features, targets, task="classification").outputs == 214


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((FEATURES, LABELS, FEATURES, LABELS.astype(float).astype(str)), "such as '0.0', are not among"),
        ((FEATURES, LABELS, FEATURES, LABELS + 2), "10 of 10 test labels"),
        ((FEATURES, LABELS, FEATURES[:, :1], LABELS), "samples differ in shape"),
        ((FEATURES * 1e200, LABELS, FEATURES, LABELS), "sample 9 reach 1.9e.201.*Rescale"),
        ((FEATURES, LABELS * 1e200, FEATURES, LABELS, "regression"), "labels of sample 1 reach"),
        ((FEATURES, LABELS.astype(str), FEATURES, LABELS, "regression"), "must be real numbers"),
        ((FEATURES, FEATURES, FEATURES, LABELS, "regression"), "labels differ in shape"),
        ((FEATURES, [None, *LABELS[1:]], FEATURES, LABELS), "none missing"),
        ((FEATURES, LABELS, FEATURES, LABELS, "ranking"), "task must be"),
    ],
)
def test_bad_data_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset(*arguments)


def test_owners_stay_with_their_samples_when_some_are_held_out():
    data = Dataset.holding_out(FEATURES, LABELS, owners=FEATURES[:, 0] // 4)
    assert np.array_equal(data.owners, data.features[:, 0] // 4)
