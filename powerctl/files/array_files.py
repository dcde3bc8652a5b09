"""Reading gains from NumPy and MATLAB files. Shapes are checked before any values are loaded."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerctl.files.units import check_shape

TEXTBOOK_GAINS = "gainOverNoisedB"
TEXTBOOK_PILOTS = "pilotIndex"
_MATLAB_NUMBERS = ("double", "single", "int", "uint")

Shapes = dict[str, tuple[int, ...]]


@contextmanager
def _reading(path: Path, kinds: str) -> Iterator[None]:
    try:
        yield
    # On a damaged file, these readers raise nearly every kind of exception.
    except Exception as error:
        raise ValueError(f"this is damaged, or is not a {path.suffix} file of {kinds}") from error


def read_npy(path: Path) -> NDArray[Any]:
    with _reading(path, "plain numbers (pickled objects are never loaded)"):
        mapped = np.lib.format.open_memmap(path, mode="r")
    check_shape(mapped.shape)
    return np.array(mapped)


def read_variables(path: Path, variable: str | None) -> tuple[str, NDArray[Any], NDArray[Any] | None]:
    """The name and the values of the gains in a .mat or .npz file, and its 1-based pilots if any."""
    matlab = path.suffix.lower() == ".mat"
    kinds = "version 7.3 or earlier (in Octave, save with -v7)" if matlab else "plain numbers"
    with _reading(path, kinds):
        shapes, load = _open_mat(path) if matlab else _open_npz(path)
    name = _choose(shapes, variable)
    check_shape(shapes[name], name)
    with _reading(path, kinds):
        return name, load(name), load(TEXTBOOK_PILOTS) if TEXTBOOK_PILOTS in shapes else None


def _open_mat(path: Path) -> tuple[Shapes, Callable[[str], NDArray[Any]]]:
    # Imported here because it brings in SciPy and h5py.
    from pymatreader import read_mat, whosmat

    shapes = {name: shape for name, shape, kind in whosmat(path) if kind.startswith(_MATLAB_NUMBERS)}
    # read_mat drops axes of length one, and with them the difference between one user and one AP.
    return shapes, lambda name: np.reshape(read_mat(path, variable_names=[name])[name], shapes[name])


def _open_npz(path: Path) -> tuple[Shapes, Callable[[str], NDArray[Any]]]:
    npy = np.lib.format
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                first_version = npy.read_magic(file) == (1, 0)
                shape, _, kind = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
                    file
                )
            if kind.kind in "iufc":
                shapes[member.removesuffix(".npy")] = shape

    def load(name: str) -> NDArray[Any]:
        with np.load(path, allow_pickle=False) as arrays:
            return np.asarray(arrays[name])

    return shapes, load


def _choose(shapes: Shapes, variable: str | None) -> str:
    held = ", ".join(f"{name} ({' × '.join(map(str, shape)) or 'scalar'})" for name, shape in shapes.items())
    if not shapes:
        raise ValueError(
            "it holds no plain numeric array: save the gains as a full matrix, not in a struct or a cell"
        )
    if variable is not None:
        if variable not in shapes:
            raise ValueError(f"variable={variable!r} (--variable) names none of its numeric arrays: {held}")
        return variable
    if TEXTBOOK_GAINS in shapes:
        return TEXTBOOK_GAINS
    arrays = [name for name, shape in shapes.items() if name != TEXTBOOK_PILOTS]
    # MATLAB stores scalars and vectors as matrices too, so those come last.
    for axes in (2, 1, 0):
        if found := [name for name in arrays if sum(length > 1 for length in shapes[name]) >= axes]:
            break
    if len(found) != 1:
        raise ValueError(
            f"say which array holds the gains with variable='NAME' (--variable NAME). It has {held}"
        )
    return found[0]
