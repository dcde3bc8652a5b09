"""What the variables of a .mat or .npz file mean: the cell-free textbook's names, and our own."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerctl.files.array_files import Variables
from powerctl.files.gain_table import GAINS_ONLY, GainTable

TEXTBOOK_GAINS = "gainOverNoisedB"
#: Of the files that `powerctl solve --out` writes.
SWEEP_VERSION = 1
#: Keywords of CellFree that a file may hold under the same name.
SETTINGS = ("antennas", "pilots", "coherence", "bandwidth", "max_power", "noise_figure_db")
_TEXTBOOK_SETTINGS = {"N": "antennas", "tau_p": "pilots", "tau_c": "coherence"}
_FIRST_PILOT = {"pilotIndex": 1, "pilot_index": 0}


@dataclass(frozen=True)
class Axes:
    """How a file's arrays are laid out."""

    transposed: bool
    setups_first: bool

    def arrange(self, array: NDArray[Any]) -> NDArray[Any]:
        """As AP × user, or setup × AP × user."""
        if array.ndim == 3 and not self.setups_first:
            array = np.moveaxis(array, -1, 0)
        return np.array(array.mT if self.transposed else array, order="C")

    @property
    def transpose_cure(self) -> str:
        return f"{'leave out' if self.transposed else 'pass'} transpose=True (--transpose)"


def is_sweep(variables: Variables) -> bool:
    if not variables.shapes.keys() >= {"version", "gains_db", "powers", "gaps"}:
        return False
    if (version := _scalar(variables, "version")) != SWEEP_VERSION:
        raise ValueError(f"its format is version {version}, and this release reads {SWEEP_VERSION}: upgrade")
    return True


def choose_gains(variables: Variables, variable: str | None) -> str:
    shapes = variables.shapes
    if variable is not None:
        if variable not in shapes:
            raise ValueError(
                f"variable={variable!r} (--variable) names none of its numeric arrays: {variables}"
            )
        return variable
    for name in (TEXTBOOK_GAINS, "gains_db"):
        if name in shapes:
            return name
    arrays = [name for name in shapes if name not in _FIRST_PILOT]
    # MATLAB stores scalars and vectors as matrices too, so those come last.
    for axes in (2, 1, 0):
        if found := [name for name in arrays if sum(length > 1 for length in shapes[name]) >= axes]:
            break
    if len(found) != 1:
        raise ValueError(
            f"say which array holds the gains with variable='NAME' (--variable NAME). It has {variables}"
        )
    return found[0]


def with_radio(table: GainTable, variables: Variables, gains_name: str, axes: Axes) -> GainTable:
    """Add the file's own radio."""
    shapes, shape = variables.shapes, table.gains_db.shape
    settings = {name: value for name in SETTINGS if (value := _scalar(variables, name)) is not None}
    if "max_power" in shapes and math.prod(shapes["max_power"]) > 1:
        settings["max_power"] = variables.load("max_power").ravel().tolist()
    # In any other workspace, names as short as these could mean anything.
    if shapes.keys() & {TEXTBOOK_GAINS, "pilotIndex", "tau_p"}:
        settings = _textbook_settings(variables, table.over_noise) | settings

    pilots = serving = correlation = None
    for name in filter(shapes.__contains__, _FIRST_PILOT):
        pilots = _pilots(name, variables.load(name), shape, axes)
        # The usual rule hands out the pilots in order until they run out. Other patterns tell no number.
        if 1 < (used := int(pilots.max()) + 1) < shape[-1] and (pilots[..., :used] == np.arange(used)).all():
            settings.setdefault("pilots", used)
    textbook = gains_name == TEXTBOOK_GAINS
    name = "D" if textbook else "serving"
    if shapes.get(name) == shapes[gains_name]:
        values = axes.arrange(variables.load(name))
        if np.isin(values, (0, 1)).all() and not values.all():
            serving = values.astype(bool)
    if textbook and len(shapes.get("R", ())) > 3:
        correlation = _correlation(variables.load("R"), shape)
        settings.setdefault("antennas", shapes["R"][0])
    elif len(shapes.get("correlation", ())) == len(shape) + 2:
        correlation = variables.load("correlation").astype(np.complex128)
        if len(shape) == 3 and not axes.setups_first:
            correlation = np.moveaxis(correlation, -1, 0)
    return replace(table, pilot_index=pilots, serving=serving, correlation=correlation, settings=settings)


def _scalar(variables: Variables, name: str) -> Any:
    if name not in variables.shapes or math.prod(variables.shapes[name]) != 1:
        return None
    value = variables.load(name).item()
    if isinstance(value, complex) or not math.isfinite(value):
        raise ValueError(f"{name} is {value}, which is no setting of a radio: mend it, or pass {GAINS_ONLY}")
    return int(value) if value == int(value) else value


def _textbook_settings(variables: Variables, over_noise: bool) -> dict[str, Any]:
    found = {ours: _scalar(variables, theirs) for theirs, ours in _TEXTBOOK_SETTINGS.items()}
    found["noise_figure_db"] = _scalar(variables, "noiseFigure")
    # A smaller B is a count of something, and no bandwidth in hertz.
    if (hertz := _scalar(variables, "B")) and hertz >= 1000:
        found["bandwidth"] = hertz
    # Only gains over the noise in mW say that p is in mW too.
    if over_noise and (milliwatts := _scalar(variables, "p")):
        found["max_power"] = milliwatts / 1000
    return {name: value for name, value in found.items() if value is not None}


def _pilots(name: str, pilots: NDArray[Any], shape: tuple[int, ...], axes: Axes) -> NDArray[np.int64]:
    *setups, aps, users = shape
    stored, first = pilots.shape, _FIRST_PILOT[name]
    if pilots.size == users and pilots.squeeze().ndim <= 1:
        pilots = np.broadcast_to(pilots.ravel(), (*setups, users))
    elif setups and not axes.setups_first:
        pilots = pilots.T
    if pilots.shape != (*setups, users):
        raise ValueError(
            f"{name} has shape {stored}, but the gains are {aps} APs × {users} users: "
            + (axes.transpose_cure if aps in stored else "give one pilot per user and setup")
        )
    wrong = ~((pilots.real >= first) & (pilots.real < 2**31) & (pilots == np.round(pilots.real)))
    if wrong.any():
        raise ValueError(
            f"{name} holds {pilots[wrong][0]:g}, but its pilots are whole numbers counted from {first}"
        )
    return pilots.real.astype(np.int64) - first


def _correlation(scaled: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.complex128] | None:
    """From the textbook's R, which is antenna × antenna × AP × user × setup and includes the gains."""
    antennas = scaled.shape[0]
    if scaled.shape != (antennas, antennas, *shape[-2:], *shape[:-2]):
        raise ValueError(
            f"R has shape {scaled.shape}, which is not antenna × antenna × AP × user for these gains: "
            f"mend it, or pass {GAINS_ONLY}"
        )
    matrices = scaled.transpose(*range(4, scaled.ndim), 2, 3, 0, 1).astype(np.complex128, order="C")
    gains = np.trace(matrices, axis1=-2, axis2=-1).real / antennas
    matrices /= np.where(gains > 0, gains, 1)[..., None, None]
    matrices[gains == 0] = np.eye(antennas)
    return None if np.allclose(matrices, np.eye(antennas), rtol=0, atol=1e-12) else matrices
