import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core import Dirichlet
from fl_core.tasks.shards import deal

LABELS = np.array([0, 1, 0, 1, 0])


@given(
    st.integers(1, 60), st.sampled_from(["iid", "sorted", Dirichlet(0.01), Dirichlet(5)]), st.integers(0, 99)
)
def test_shards_partition_the_data_and_none_is_empty(users, split, seed):
    shards = deal(np.arange(60) % 4, users, split, np.random.default_rng(seed))
    assert len(shards) == users
    assert min(map(len, shards)) > 0
    assert sorted(np.concatenate(shards)) == list(range(60))


def test_splits_differ_in_how_few_classes_a_user_sees(digits):
    def purity(split):
        shards = deal(digits.labels, 20, split, np.random.default_rng(0))
        return np.mean([np.bincount(digits.labels[shard]).max() / len(shard) for shard in shards])

    assert purity("iid") < 0.2 < purity(Dirichlet(1)) < 0.5 < purity(Dirichlet(0.1)) < 0.8 < purity("sorted")


def test_scarce_shards_keep_two_samples_of_two_labels():
    labels = np.arange(2000) % 10
    for shard in deal(labels, 4, "scarce", np.random.default_rng(0)):
        counts = np.sort(np.bincount(labels[shard]))
        assert counts[:2].tolist() == [2, 2]
        assert counts[2] > 30


@pytest.mark.parametrize("split", ["sorted", Dirichlet(0.05)])
def test_a_regression_is_skewed_by_its_targets(split):
    targets = np.random.default_rng(0).normal(size=2000)
    shards = deal(targets, 10, split, np.random.default_rng(0))
    assert np.median([targets[shard].std() for shard in shards]) < 0.7


@pytest.mark.parametrize(
    "split",
    [
        [[1, 4], [0, 2, 3]],
        (np.array([1, 4], dtype=np.uint8), [0, 2, 3]),
        {"ann": [1, 4], "bo": [0, 2, 3]},
        [70, 3, 70, 70, 3],
        np.array(["bo", "ann", "bo", "bo", "ann"], dtype=object),
    ],
)
def test_shards_are_given_as_indices_or_as_each_samples_user(split):
    assert [shard.tolist() for shard in deal(LABELS, None, split, None)] == [[1, 4], [0, 2, 3]]


@pytest.mark.parametrize(
    ("users", "split", "cause"),
    [
        (3, [[0], [1]], "has 2 users, but users is 3"),
        (None, [[0], []], "user 1's shard is empty"),
        (None, [[0], [5]], "index 5"),
        (None, [[0], [-1]], "index -1"),
        (None, [LABELS == 0, LABELS == 1], "list of indices, not bool"),
        (None, [0, 1, 0, 1], "users of 4 samples, but 5"),
        (None, [0, 1, 0, 1, np.nan], "none missing"),
        (2, "dirichlet", "split must be"),
        (2, 0.5, "split must be"),
    ],
)
def test_bad_shards_are_refused(users, split, cause):
    with pytest.raises(ValueError, match=cause):
        deal(LABELS, users, split, np.random.default_rng(0))
