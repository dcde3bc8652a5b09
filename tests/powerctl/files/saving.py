"""Arrays in each format that holds several."""

import struct

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from powerctl import deploy

NOISE_DBM = -174 + 10 * np.log10(20e6) + 7
GAINS = deploy(5, 3, seed=0).gains_db
OVER_NOISE = GAINS - NOISE_DBM


def save_npz(folder, **arrays):
    np.savez_compressed(folder / "gains.npz", **arrays)
    return folder / "gains.npz"


def save_v7(folder, **arrays):
    savemat(folder / "gains.mat", arrays, do_compression=True)
    return (folder / "gains.mat").rename(folder / "GAINS.MAT")


def save_v73(folder, **arrays):
    """MATLAB's HDF5 files: a 512-byte preamble, and every array stored with its axes reversed."""
    path = folder / "gains.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = np.atleast_2d(array).T
            if np.iscomplexobj(stored):
                file[name] = np.rec.fromarrays([stored.real, stored.imag], names="real,imag")
            else:
                file[name] = stored.astype(float)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


each_format = pytest.mark.parametrize("save", [save_npz, save_v7, save_v73])


def matlab_objects():
    """What MATLAB adds to a version 7 file for a string: a variable with no shape, and one with no name."""

    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def variable(matlab_class, *parts):
        return element(14, element(6, struct.pack("<II", matlab_class, 0)) + b"".join(parts))

    def nameless(length):
        return variable(
            9, element(5, struct.pack("<ii", 1, length)), element(1, b""), element(2, bytes(length))
        )

    return variable(
        17, element(1, b"note"), element(1, b"MCOS"), element(1, b"string"), nameless(8)
    ), nameless(64)
