"""Gain files: a table of gains in dB, a row per access point and a column per user."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerctl.files.array_files import TEXTBOOK_GAINS, TEXTBOOK_PILOTS, read_npy, read_variables
from powerctl.files.text_table import read_text
from powerctl.files.units import Locate, by_index, check_decibels, gain_matrix

_USER = re.compile(r"(user|ue|client|device)[\s_-]*\d+", re.IGNORECASE)
_AP = re.compile(r"(ap|access point|bs|base station)[\s_-]*\d+", re.IGNORECASE)
_TRANSPOSE = "transpose=True (--transpose)"


@dataclass(frozen=True, eq=False)
class GainTable:
    """What a gain file holds. :meth:`CellFree.uplink_from` turns it into an uplink."""

    gains_db: NDArray[np.float64]
    """A row per AP and a column per user."""
    over_noise: bool = False
    """Whether the gains are divided by the noise power in mW."""
    pilot_index: NDArray[np.int64] | None = None
    """Each user's pilot, counted from 0, if the file gives them."""
    user_labels: tuple[str, ...] | None = None
    ap_labels: tuple[str, ...] | None = None


def read_gains(
    path: str | os.PathLike[str],
    *,
    variable: str | None = None,
    transpose: bool = False,
    over_noise: bool = False,
) -> GainTable:
    """Read gains in dB from a text table (CSV, TSV, spaces), or a ``.npy``, ``.npz`` or ``.mat`` file.

    In a ``.mat`` or ``.npz`` file, the gains are ``variable``, else ``gainOverNoisedB``, else the only
    matrix; ``pilotIndex``, counted from 1, gives the pilots. Pass ``transpose`` if the rows are users,
    and ``over_noise`` if the gains are divided by the noise power in mW, as ``gainOverNoisedB`` always is.

    Raises ValueError, naming the file, the cell and the cure, for anything that can't be read safely.
    """
    file = Path(path).expanduser()
    # A missing or unreadable file stays an OSError, whichever library would have opened it.
    if not file.is_fifo():
        file.open("rb").close()
    try:
        return _read(file, variable, transpose, over_noise)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error.__cause__


def _read(path: Path, variable: str | None, transpose: bool, over_noise: bool) -> GainTable:
    suffix = path.suffix.lower()
    rows = columns = pilots = None
    locate: Locate
    if suffix in (".mat", ".npz"):
        name, values, pilots = read_variables(path, variable)
        over_noise = over_noise or name == TEXTBOOK_GAINS
        locate = (
            (lambda index: f"{name}{tuple(at + 1 for at in index)}") if suffix == ".mat" else by_index(name)
        )
    elif variable is not None:
        raise ValueError("variable= (--variable) picks an array in a .mat or .npz file: leave it out")
    elif suffix == ".npy":
        values, locate = read_npy(path), by_index("entry ")
    elif suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError("spreadsheets are not read: save the sheet as CSV UTF-8")
    else:
        text = read_text(path, over_noise)
        values, rows, columns, locate = text.values, text.row_labels, text.column_labels, text.locate

    gains = gain_matrix(values, locate)
    check_decibels(gains, over_noise, locate)
    if transpose:
        gains, rows, columns = np.ascontiguousarray(gains.T), columns, rows
    cure = f"leave out {_TRANSPOSE}" if transpose else f"pass {_TRANSPOSE}"
    for labels, other_kind, kind in ((rows, _USER, "APs"), (columns, _AP, "users")):
        if labels and all(map(other_kind.fullmatch, labels)):
            raise ValueError(f"{labels[0]!r} and the labels after it would be read as {kind}: {cure}")
    gains.flags.writeable = False
    return GainTable(
        gains, over_noise, None if pilots is None else _from_one(pilots, gains.shape, cure), columns, rows
    )


def _from_one(pilots: NDArray[Any], shape: tuple[int, ...], transpose_cure: str) -> NDArray[np.int64]:
    aps, users = shape
    if pilots.size != users or pilots.squeeze().ndim > 1:
        raise ValueError(
            f"{TEXTBOOK_PILOTS} has shape {pilots.shape}, but the gains are {aps} APs × {users} users: "
            + (transpose_cure if pilots.size == aps else "give one pilot per user")
        )
    pilots = pilots.ravel()
    wrong = ~((pilots.real >= 1) & (pilots.real < 2**31) & (pilots == np.round(pilots.real)))
    if wrong.any():
        raise ValueError(
            f"{TEXTBOOK_PILOTS} holds {pilots[wrong][0]:g}, but its pilots are whole numbers counted from 1"
        )
    return np.asarray(pilots.real - 1, dtype=np.int64)
