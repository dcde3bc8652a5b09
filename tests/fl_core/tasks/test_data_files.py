import gzip

import numpy as np
import pytest

from fl_core import load_data

PIXELS = np.random.default_rng(0).integers(256, size=(10, 4, 4), dtype=np.uint8)
LABELS = np.arange(10, dtype=np.uint8) % 3


def write_idx_folder(folder, suffix="", pack=bytes, prefix="", test="t10k"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in [("images-idx3", PIXELS), ("labels-idx1", LABELS)]:
        for part, values in [("train", array[:7]), (test, array[7:])]:
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, dtype=">u4").tobytes()
            (folder / f"{prefix}{part}-{name}-ubyte{suffix}").write_bytes(pack(header + values.tobytes()))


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


def test_no_corrupt_byte_of_an_npz_file_gives_other_data_or_a_traceback(tmp_path):
    path, refused = tmp_path / "d.npz", 0
    np.savez(path, x=PIXELS[:, 0], y=LABELS)
    whole, right = path.read_bytes(), load_data(path)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            assert np.array_equal(load_data(path).features, right.features)
        except ValueError as error:
            refused += str(error).startswith(f"can't read {path}")
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    ("below", "names"),
    [
        ("", {"prefix": "emnist-digits-", "test": "test"}),
        ("MNIST/raw", {}),
        ("EMNIST/raw/gzip", {"prefix": "emnist-letters-", "test": "test"}),
    ],
)
def test_usual_folders_are_read(tmp_path, below, names):
    write_idx_folder(tmp_path / below, **names)
    write_idx_folder(tmp_path / below, ".gz", gzip.compress, **names)
    (tmp_path / below / "train-images-history.csv").write_text("round,loss")
    assert_is_the_sample(load_data(tmp_path))


def test_one_of_several_sets_is_chosen_by_its_file(tmp_path):
    write_idx_folder(tmp_path, pack=lambda data: b"", prefix="emnist-balanced-", test="test")
    write_idx_folder(tmp_path, prefix="emnist-digits-", test="test")
    chosen = tmp_path / "emnist-digits-train-images-idx3-ubyte"
    with pytest.raises(ValueError, match=f"2 data sets.*{chosen}"):
        load_data(tmp_path)
    assert_is_the_sample(load_data(chosen))
