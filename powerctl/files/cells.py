"""Splitting the lines of a text table, and telling its numbers from its words."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_MISSING = re.compile(r"n/?a|null|none|missing|[-–—?.]+|#(n/a|\w+[!?]|div/0!)", re.IGNORECASE)
# A number with something stuck to it is a damaged gain, and must never pass for a label.
_DAMAGED = re.compile(r"\W*[-−–]\s*\d.*|\W*\d+[.,]\d+\W*")
_SPELLINGS = str.maketrans({"−": "-", "–": "-", ",": ".", "∞": "inf"})


def number(cell: str) -> float | None:
    """The value of a cell, which may have a decimal comma, a typographic minus or the unit dB."""
    try:
        return float(cell.translate(_SPELLINGS).lower().removesuffix("db"))
    except ValueError:
        return None


def is_word(cell: str) -> bool:
    return bool(cell) and number(cell) is None and not (_MISSING.fullmatch(cell) or _DAMAGED.fullmatch(cell))


def is_whole(cell: str) -> bool:
    """Whether a cell could number a row or a column."""
    value = number(cell)
    return value is not None and value >= 0 and math.isfinite(value) and value.is_integer()


def is_gain(cell: str) -> bool:
    """Whether a cell is a number that could not number a row or a column."""
    return number(cell) is not None and not is_whole(cell)


def stem(label: str) -> str:
    """What "AP 1" and "AP 12" have in common, or nothing for a label without a digit."""
    return re.sub(r"\d+", "0", label.lower()) if re.search(r"\d", label) else ""


@dataclass(frozen=True)
class TextRow:
    line: int
    cells: list[str]
    """Without the empty cells at the end."""
    padded: int
    """The number of cells, with the empty ones at the end."""
    comment: bool
    indent: int = 0
    """The number of empty columns that were cut from the left."""

    def without_indent(self, indent: int) -> TextRow:
        if not indent or any(self.cells[:indent]):
            return self
        return TextRow(self.line, self.cells[indent:], self.padded - indent, self.comment, indent)


def split(lines: Iterable[str], delimiter: str) -> Iterator[TextRow]:
    """The rows that hold anything."""
    if delimiter == " ":
        lines = (re.sub(r"[^\S\n]", " ", line) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        # A lone "#" before a comma heads a column of row numbers.
        comment = bool(cells) and (
            cells[0][:2] in ("# ", "% ") or (delimiter == " " and cells[0] in ("#", "%"))
        )
        if comment:
            cells[:1] = [cells[0][1:].strip()] if cells[0][1:] else []
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield TextRow(reader.line_num, cells, len(raw), comment)


def find_delimiter(lines: Sequence[str], over_noise: bool) -> str:
    """The separator that leaves the most of these lines readable as numbers."""

    def readable(delimiter: str) -> float:
        try:
            cells = [cell for row in split(lines, delimiter) if not row.comment for cell in row.cells]
        except csv.Error:
            return -1
        characters = sum(len(cell) for cell in cells if number(cell) is not None)
        # Spaces also cut the 1 out of "AP 1", and hide holes, so they have to win clearly.
        return characters / 1.5 if delimiter == " " else characters

    # Lines of thousands of gains show their separator in the first few.
    lines = [line[:2000].replace('"', "") if len(line) > 2000 else line for line in lines]
    best = max("\t;|, ", key=readable)
    pairs = [line.strip() for line in lines if "," in line and '"' not in line]
    if over_noise and pairs and not any(best in line for line in lines):
        # Only over noise can a gain be positive, so only then can "12,7" be two gains.
        if all(number(pair) is not None for pair in pairs):
            raise ValueError(
                f"{pairs[0]!r} could be two gains or one with a decimal comma: "
                "use decimal points, or add a header"
            )
        return ","
    return best
