"""Where data comes from: scikit-learn's digits, a folder of IDX files, or an .npz file."""

import gzip
import math
import zipfile
import zlib
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fl_core.tasks.data import Dataset

# Keras's names come first. Letter case is ignored.
_NPZ_LAYOUTS = [
    ("x_train", "y_train", "x_test", "y_test"),
    ("features", "labels", "test_features", "test_labels"),
    ("x", "y", "x_test", "y_test"),
    ("x_train", "y_train"),
    ("features", "labels"),
    ("x", "y"),
]


def load_data(source: str | PathLike[str] = "digits") -> Dataset:
    """Load ``"digits"``, a folder of IDX files such as MNIST's, or an ``.npz`` file.

    An ``.npz`` holds ``x_train, y_train, x_test, y_test``, or just ``x, y``, of which a fifth is held out.
    """
    if source == "digits":
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        return Dataset.holding_out(pixels / 16, labels)
    path = Path(source)
    if not path.exists():
        raise ValueError(f"no data at {path}: give 'digits', a folder of IDX files or an .npz file")
    try:
        return _read_idx_folder(path) if path.is_dir() else _read_npz(path)
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise ValueError(f"can't read {path}: {error}") from error


def _read_npz(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is neither an .npz file nor a folder of IDX files")
    with np.load(path, allow_pickle=False) as file:
        names = {name.lower(): name for name in file.files}
        layout = next((layout for layout in _NPZ_LAYOUTS if names.keys() >= set(layout)), None)
        # Passing over half a test set would measure accuracy on other samples than the user meant.
        if layout is None or (len(layout) == 2 and any("test" in name for name in names)):
            raise ValueError(
                f"expected the arrays x, y or x_train, y_train, x_test, y_test; found {file.files}"
            )
        arrays = [file[names[name]] for name in layout]
    return Dataset(*arrays) if len(arrays) == 4 else Dataset.holding_out(arrays[0], arrays[1])


def _read_idx_folder(folder: Path) -> Dataset:
    parts = ["train-images", "train-labels", "t10k-images", "t10k-labels"]
    files = sorted(path for path in folder.iterdir() if path.is_file())
    arrays = []
    for part in parts:
        found = [path for path in files if path.name.lower().startswith(part)]
        if not found:
            raise ValueError(f"it has no {part} file; an IDX folder holds {', '.join(parts)}")
        arrays.append(_read_idx(found[0]))
    return Dataset(*arrays)


def _read_idx(path: Path) -> NDArray[np.uint8]:
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if len(data) < 4 or data[:3] != b"\0\0\x08" or len(data) < 4 + 4 * data[3]:
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"{path.name} declares the shape {tuple(shape)} but holds {len(values)} bytes")
    return values.reshape(shape)
