"""A CSV table with a header, a row per sample, and a column of labels."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.tasks.data import Features, Labels

_USUAL_LABELS = ("label", "target", "class", "y")
_SEPARATORS = ",;\t|"
# A title above the header is never longer.
_TITLE_LINES = 50
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Column = list[str]


def read_table(
    path: Path, label: str | None, owner: str | None, ignore: Collection[str], *, numeric: bool
) -> tuple[Features, Labels, Labels | None]:
    """The features, the labels (numbers if `numeric`) and each row's user. Names match in any letter case."""
    wanted = [_key(label)] if label else _USUAL_LABELS
    try:
        (_, header), *rows = _rows(path.read_text(encoding="utf-8-sig").splitlines(keepends=True), wanted)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as CSV UTF-8") from None
    if not rows:
        raise ValueError("it has no rows below its header")
    for line, row in rows:
        if len(row) < len(header) or any(row[len(header) :]):
            raise ValueError(f"line {line} has {len(row)} cells, but the header has {len(header)}")
    lines, keys = [line for line, _ in rows], [_key(name) for name in header]

    def place(*names: str) -> int:
        found = [index for index, key in enumerate(keys) if key in map(_key, names)]
        if len(found) != 1:
            raise ValueError(f"{len(found)} columns are named {' or '.join(names)}. Name one of {header}")
        return found[0]

    def cells(index: int) -> Column:
        column = [row[index] for _, row in rows]
        if "" in column:
            raise ValueError(f"line {lines[column.index('')]} has no value for {_shown(header, index)}")
        return column

    def numbers(index: int, cure: str) -> FloatArray:
        values = _numbers(column := cells(index))
        if (bad := ~np.isfinite(values)).any():
            cell = column[bad.argmax()]
            if _THOUSANDS.fullmatch(cell):
                cure = "Its comma may mark decimals or thousands: write a point, or no comma"
            elif not bad.all():
                cure = "Correct the cell, or remove the row"
            where = f"line {lines[bad.argmax()]} has {cell!r} for {_shown(header, index)}"
            raise ValueError(f"{where}, which needs a number. {cure}")
        return values

    answer, user = place(*wanted), place(owner) if owner else None
    left_out = {answer, user, *map(place, [ignore] if isinstance(ignore, str) else ignore)}
    features = []
    for index in (index for index in range(len(header)) if index not in left_out):
        # pandas saves its index under no name, and spreadsheets add empty columns.
        if not header[index] and (index == 0 or not any(row[index] for _, row in rows)):
            continue
        cure = f"If it is no feature, pass ignore=[{header[index]!r}] (--ignore-column)"
        features.append(numbers(index, cure))
        # In a table that is sorted by label, a row's number gives the label away.
        if len(rows) > 3 and features[-1][0] in (0, 1) and (np.diff(features[-1]) == 1).all():
            raise ValueError(f"{_shown(header, index)} counts the rows. {cure}. Otherwise shuffle the rows")
    if not features:
        raise ValueError("it has no column of features")
    labels = numbers(answer, "A regression predicts numbers") if numeric else _names(cells(answer))
    return np.column_stack(features), labels, None if user is None else _names(cells(user))


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def _shown(header: list[str], index: int) -> str:
    return f"the column {header[index]!r}" if header[index] else f"column {index + 1}"


def _rows(lines: list[str], wanted: Collection[str]) -> list[tuple[int, list[str]]]:
    """The rows that hold something, with their line numbers, from the first one that names the labels."""
    top = lines[:_TITLE_LINES]
    for separator in _SEPARATORS:
        for start, row in _parsed(top, separator):
            if sum(map(bool, row)) > 1 and any(_key(cell) in wanted for cell in row):
                return [found for found in _parsed(lines, separator) if found[0] >= start]
    first = next((line.strip() for line in top if line.strip()), "")
    raise ValueError(
        f"no header has a column named {' or '.join(wanted)}. Name the column to predict with label= "
        f"(--label-column). The file begins {first[:200]!r}"
    )


def _parsed(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _numbers(column: Column) -> FloatArray:
    """NaN stands for a cell that is no number."""
    commas = [cell for cell in column if "," in cell]
    if not all(map(_THOUSANDS.fullmatch, commas)) and not any("." in cell for cell in column):
        column = [cell.replace(",", ".") for cell in column]
    return np.array([_number(cell) for cell in column])


def _number(cell: str) -> float:
    try:
        return float(cell.replace("−", "-"))
    except ValueError:
        return np.nan


def _names(column: Column) -> Labels:
    """Classes or users. As numbers, 1 and 1.0 are one class; as text, Cat and cat may be one or two."""
    column = [" ".join(cell.split()) for cell in column]
    distinct = sorted(set(column))
    known = np.isfinite(_numbers(distinct))
    # Longer numbers, such as a phone's, would be rounded into each other.
    if known.all() and np.abs(_numbers(distinct)).max() < 2**53:
        values = _numbers(column)
        return values.astype(np.int64) if (values == np.rint(values)).all() else values
    if known.mean() >= 0.5 and not known.all():
        raise ValueError(
            f"{distinct[known.argmin()]!r} stands among numbers such as {distinct[known.argmax()]}"
        )
    spelled: dict[str, str] = {}
    for name in distinct:
        if spelled.setdefault(_key(name), name) != name and len(name) > 1:
            raise ValueError(f"it has both {spelled[_key(name)]!r} and {name!r}. Spell each name one way")
    return np.array(column)
