import numpy as np
import pytest

from powerctl import CellFree, read_gains
from tests.powerctl.files.saving import GAINS, OVER_NOISE, each_format, matlab_objects, save_npz, save_v7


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


@pytest.mark.parametrize("gains", [GAINS, GAINS[:, :1]])
def test_a_saved_workspace_with_matlab_objects_is_read(tmp_path, gains):
    path = save_v7(tmp_path, beta=gains, title="run 3", options={"seed": 1})
    saved, (string, insides) = path.read_bytes(), matlab_objects()
    path.write_bytes(saved[:128] + 2 * string + saved[128:] + insides)
    assert np.array_equal(read_gains(path).gains_db, gains)
    with pytest.raises(ValueError, match=r"arrays: beta \(3 × \d\)$"):
        read_gains(path, variable="note")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_corrupt_byte_in_an_npz_is_one_message_and_never_other_gains(tmp_path, save):
    path = tmp_path / "gains.npz"
    save(path, beta=GAINS)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert np.array_equal(read_gains(path).gains_db, GAINS)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize("name", ["gains.npy", "gains.npz"])
def test_a_header_that_hides_users_is_damage(tmp_path, name):
    path = tmp_path / name
    (np.save if name.endswith("y") else np.savez)(path, np.tile(GAINS, (1000, 1)))
    path.write_bytes(path.read_bytes().replace(b"(3000, 5)", b"(3000, 1)"))
    with pytest.raises(ValueError, match="damaged"):
        read_gains(path)
