"""A file with one number per user."""

import csv
import os
import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

from powerctl.files.array_files import open_npy
from powerctl.files.cells import TextRow, find_delimiter, is_word, split
from powerctl.files.gain_files import naming

_FORM = "give one row or one column of numbers with decimal points, or a column of labels and one of numbers"


def read_values(path: str | os.PathLike[str], labels: Sequence[str] | None = None) -> list[float]:
    """From a .npy vector or from text. Values that have labels are put in the order of `labels`."""
    with naming(path) as file:
        if file.suffix.lower() != ".npy":
            return _from_text(file, labels)
        array = open_npy(file)
        if array.squeeze().ndim > 1 or array.dtype.kind not in "iuf":
            raise ValueError(f"it holds {array.dtype} of shape {array.shape}: save one real number per user")
        return list(map(float, array.ravel()))


def _from_text(path: Path, labels: Sequence[str] | None) -> list[float]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        every = [
            row for row in split(lines, find_delimiter(lines[:100], over_noise=False)) if not row.comment
        ]
    except (UnicodeDecodeError, csv.Error):
        raise ValueError("this is not a table in UTF-8 text: save it as CSV UTF-8 or .npy") from None
    rows = list(dropwhile(_is_heading, every))
    if not rows:
        raise ValueError(f"it holds no numbers: {_FORM}")
    header = every[-len(rows) - 1].cells if len(every) > len(rows) else []
    names = [row.cells[0] for row in rows]
    # Without a header, "0,1" could be a decimal comma.
    counted = len(header) == 2 and names in ([str(at + first) for at in range(len(rows))] for first in (0, 1))
    if all(len(row.cells) == 2 for row in rows) and (counted or all(map(is_word, names))):
        values = [_number(row, 1) for row in rows]
        return values if counted else _in_order(values, names, labels)
    if len(rows) == 1:
        values = [_number(rows[0], column) for column in range(len(rows[0].cells))]
        return _in_order(values, header, labels) if len(header) == len(values) > 1 else values
    if wide := [row for row in rows if len(row.cells) > 1]:
        raise ValueError(f"line {wide[0].line} has {len(wide[0].cells)} cells: {_FORM}")
    return [_number(row, 0) for row in rows]


def _is_heading(row: TextRow) -> bool:
    # "1,500,000" is no number to us, and no title either.
    return all(is_word(cell) and not re.match(r"\W*\d", cell) for cell in row.cells if cell)


def _number(row: TextRow, column: int) -> float:
    # A comma could mark decimals or thousands.
    try:
        return float(row.cells[column].replace("−", "-"))
    except ValueError:
        raise ValueError(
            f"line {row.line}, column {column + 1} is {row.cells[column][:40]!r}: {_FORM}"
        ) from None


def _in_order(values: list[float], names: list[str], labels: Sequence[str] | None) -> list[float]:
    if labels is None or names == list(labels):
        return values
    by_name = dict(zip(names, values, strict=True))
    if len(by_name) < len(names) or sorted(names) != sorted(labels):
        odd = min(set(names) ^ set(labels), default=None)
        cause = "it repeats a label" if odd is None else f"{odd!r} is in only one of it and the gain file"
        raise ValueError(f"{cause}: give each of the gain file's users once, or leave out the labels")
    return [by_name[label] for label in labels]
