import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core import Dataset, Dirichlet, load_data
from fl_core.tasks.shards import deal

PIXELS = np.random.default_rng(0).integers(256, size=(10, 4, 4), dtype=np.uint8)
LABELS = np.arange(10, dtype=np.uint8) % 3


def write_idx_folder(folder, suffix="", pack=bytes):
    for name, array in [("images-idx3", PIXELS), ("labels-idx1", LABELS)]:
        for part, values in [("train", array[:7]), ("t10k", array[7:])]:
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, dtype=">u4").tobytes()
            (folder / f"{part}-{name}-ubyte{suffix}").write_bytes(pack(header + values.tobytes()))


def assert_is_the_sample(data):
    assert data.features == pytest.approx(PIXELS[:7] / 255)
    assert data.test_features == pytest.approx(PIXELS[7:] / 255)
    assert [*data.labels, *data.test_labels] == LABELS.tolist()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_an_idx_folder_is_read_plain_or_zipped(tmp_path, suffix, pack):
    write_idx_folder(tmp_path, suffix, pack)
    assert_is_the_sample(load_data(tmp_path))


@pytest.mark.parametrize(
    ("suffix", "pack", "cause"),
    [
        ("", lambda data: data[:-1], "declares the shape"),
        ("", lambda data: b"<html>", "not an IDX file"),
        (".gz", lambda data: gzip.compress(data)[:-12], "can't read"),
    ],
)
def test_a_damaged_idx_file_is_refused(tmp_path, suffix, pack, cause):
    write_idx_folder(tmp_path, suffix, pack)
    with pytest.raises(ValueError, match=cause):
        load_data(tmp_path)


def test_missing_data_is_named(tmp_path):
    with pytest.raises(ValueError, match="no train-images file"):
        load_data(tmp_path)
    with pytest.raises(ValueError, match="no data at mnist"):
        load_data("mnist")


def test_an_npz_file_keeps_its_own_test_set(tmp_path):
    np.savez(tmp_path / "d.npz", X_train=PIXELS[:7], y_train=LABELS[:7], X_test=PIXELS[7:], y_test=LABELS[7:])
    assert_is_the_sample(load_data(tmp_path / "d.npz"))


def test_held_out_samples_are_not_trained_on_and_keep_their_labels(tmp_path):
    np.savez(tmp_path / "d.npz", X=np.arange(50.0)[:, None], y=["even", "odd"] * 25)
    data = load_data(tmp_path / "d.npz")
    assert len(data.test_labels) == 10
    assert sorted([*data.features.flat, *data.test_features.flat]) == list(range(50))
    assert np.array_equal(data.classes[data.labels] == "odd", data.features.ravel() % 2)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": PIXELS, "y": LABELS.astype(object)}, "Object arrays"),
        ({"a": PIXELS}, r"found \['a'\]"),
        ({"x": PIXELS, "y": LABELS, "x_test": PIXELS}, "expected the arrays"),
        ({"x": PIXELS, "y": LABELS[:9]}, "each of 10 samples"),
        ({"x": PIXELS, "y": LABELS / 2}, "sample 1 has 0.5"),
        ({"x": PIXELS, "y": LABELS * 0}, "2 to 10000 classes"),
        ({"x": np.where(LABELS == 2, np.nan, 1.0)[:, None], "y": LABELS}, "sample 2 hold NaN"),
    ],
)
def test_a_bad_npz_file_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        load_data(tmp_path / "d.npz")


def test_test_samples_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="differ in shape"):
        Dataset(PIXELS, LABELS, PIXELS[:, 0], LABELS)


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
