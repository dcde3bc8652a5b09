import h5py
import numpy as np
import pytest
from scipy.io import savemat

from powerctl import CellFree, deploy, read_gains

GAINS = deploy(5, 3, seed=0).gains_db
OVER_NOISE = GAINS - (-174 + 10 * np.log10(20e6) + 7)


def save_npz(folder, **arrays):
    np.savez_compressed(folder / "gains.npz", **arrays)
    return folder / "gains.npz"


def save_v7(folder, **arrays):
    savemat(folder / "gains.mat", arrays)
    return (folder / "gains.mat").rename(folder / "GAINS.MAT")


def save_v73(folder, **arrays):
    """MATLAB's HDF5 files: a 512-byte preamble, and every array stored with its axes reversed."""
    path = folder / "gains.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = np.atleast_2d(array).astype(float).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


each_format = pytest.mark.parametrize("save", [save_npz, save_v7, save_v73])


@each_format
def test_the_textbooks_variables_keep_their_meaning(tmp_path, save):
    path = save(tmp_path, gainOverNoisedB=OVER_NOISE, pilotIndex=[[2], [1], [1], [2], [2]], D=np.ones((3, 5)))
    radio, full = CellFree(pilots=2), np.full(5, 0.1)
    assert radio.load(path).rates(full) == pytest.approx(
        radio.uplink(GAINS, [1, 0, 0, 1, 1]).rates(full), rel=1e-12
    )
    with pytest.raises(ValueError, match=r"goes up to 2.*pilots=2"):
        CellFree(pilots=1).load(path)


@each_format
@pytest.mark.parametrize("gains", [GAINS, GAINS[:1], GAINS[:, :1]])
def test_the_only_matrix_is_read_the_right_way_round(tmp_path, save, gains):
    path = save(tmp_path, beta=gains, seed=3)
    assert np.array_equal(read_gains(path).gains_db, gains)
    assert np.array_equal(read_gains(path, transpose=True).gains_db, gains.T)


@each_format
def test_several_matrices_need_a_name(tmp_path, save):
    path = save(tmp_path, day=GAINS, night=GAINS - 3)
    with pytest.raises(ValueError, match=r"variable=.*--variable.*day \(3 × 5\), night"):
        read_gains(path)
    assert np.array_equal(read_gains(path, variable="night").gains_db, GAINS - 3)


@each_format
@pytest.mark.parametrize(
    ("arrays", "keywords", "message"),
    [
        ({"beta": GAINS}, {"variable": "gamma"}, "'gamma'.*names none.*beta"),
        ({"beta": GAINS.T, "pilotIndex": [1] * 5}, {}, "5 APs × 3 users.*--transpose"),
        ({"beta": GAINS, "pilotIndex": [0, 1, 0, 1, 0]}, {}, "counted from 1"),
        ({"beta": [[5.5, -30], [-20, -12]]}, {}, "--over-noise"),
        ({"beta": [[-100, np.nan], [-90, -80]]}, {}, r"beta(\(1, 2\)|\[0, 1\]) is nan"),
        ({"gainOverNoisedB": np.zeros((3, 5, 2, 2))}, {}, r"shape is \(3, 5, 2, 2\)"),
        ({"beta": np.zeros((2, 10_001))}, {}, "limit is 10,000"),
    ],
)
def test_bad_variables_are_refused_with_the_cause(tmp_path, save, arrays, keywords, message):
    with pytest.raises(ValueError, match=message):
        read_gains(save(tmp_path, **arrays), **keywords)


def test_npy(tmp_path):
    np.save(tmp_path / "gains.npy", np.asfortranarray(OVER_NOISE))
    uplink = CellFree().load(tmp_path / "gains.npy", over_noise=True)
    assert uplink.signal == pytest.approx(CellFree().uplink(GAINS).signal, rel=1e-12, abs=0)
    with pytest.raises(ValueError, match="--variable"):
        read_gains(tmp_path / "gains.npy", variable="beta")


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.save(tmp_path / "gains.npy", GAINS.astype(object))
    with pytest.raises(ValueError, match="pickled objects are never loaded"):
        read_gains(tmp_path / "gains.npy")
    with pytest.raises(ValueError, match="no plain numeric array"):
        read_gains(save_npz(tmp_path, beta=GAINS.astype(object)))


@each_format
@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_truncated_file_is_refused(tmp_path, save, kept):
    path = save(tmp_path, beta=GAINS)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match="damaged"):
        read_gains(path)


@pytest.mark.parametrize("name", ["gains.csv", "gains.npy", "gains.mat"])
def test_a_missing_file_is_an_os_error(tmp_path, name):
    with pytest.raises(FileNotFoundError):
        read_gains(tmp_path / name)
