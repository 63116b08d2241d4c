"""Lines to numbers: a library's parser for a clean batch, and cell by cell for one with anything odd in it."""

import re
from itertools import chain
from types import GenericAlias

import msgspec
import numpy as np

from pipehark.errors import InputError
from pipehark.hardware.files.layout import Layout, Row, is_value
from pipehark.hardware.files.numbers import (
    UNPROVEN,
    AmbiguousNumber,
    column_decimal,
    is_missing,
    parse_number,
    proven_decimal,
    split_unit,
)
from pipehark.hardware.files.stamps import STAMP_CHARS, StampReader, as_bytes
from pipehark.hardware.files.table import Rows, Tally
from pipehark.hardware.files.text import SPACES, Lines, split_cells
from pipehark.hardware.stream import Floats
from pipehark.hardware.units import conversion, name_key, quantity

_SUMMARY = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|average|avg|mean|min|max|count|std)\b", re.IGNORECASE)
_DIGITS = re.compile(r"[-+]?(\d*)(?:[.,](\d*))?([eE][-+]?\d*)?")
_PIECE_LINES = 512
_Cells = tuple[dict[int, np.ndarray], np.ndarray]  # each wanted column, and the rows' line numbers


class RowParser:
    def __init__(
        self,
        name: str,
        layout: Layout,
        columns: list[int],
        time_columns: list[int],
        stamps: StampReader | None,
        tally: Tally,
    ) -> None:
        self._name, self._layout, self._tally = name, layout, tally
        self._columns, self._time_columns, self._stamps = columns, time_columns, stamps
        self._stamp_columns = time_columns if stamps else []
        numeric = columns + ([] if stamps else time_columns)
        cells = {column: layout.columns[column] for column in numeric}
        proofs = (proven_decimal(layout.columns[index]) for index, kind in enumerate(layout.kinds) if kind == "number")
        elsewhere = next(filter(None, proofs), None)
        self._decimals = {column: column_decimal(cells[column], elsewhere, layout.delimiter) for column in numeric}
        marks = {"." if mark == UNPROVEN else mark for mark in self._decimals.values()}
        self._commas = marks == {","} and layout.delimiter != ","
        # NumPy would take the thousands point of 1.234 for a decimal one.
        self._plain = marks == {"."} or (self._commas and not any("." in "".join(each) for each in cells.values()))
        self._types = dict.fromkeys(numeric, "f8") | dict.fromkeys(self._stamp_columns, f"S{STAMP_CHARS}")
        self._sample_width = len(layout.sample[len(layout.sample) // 2])
        self._width = max(self._sample_width, max(self._types) + 1)
        self._dtype = np.dtype([(str(column), self._types.get(column, "U1")) for column in range(self._width)])
        self._decoder = msgspec.json.Decoder(GenericAlias(list, GenericAlias(tuple, (float | None,) * self._width)))
        self._gappy = False
        self._name_keys = {name_key(layout.names[column]) for column in columns}

    def parse(self, batch: Lines) -> Rows:
        lines = batch.lines
        if batch.unfinished and self._is_cut(lines):
            self._tally.add("half-written last row skipped", f"line {batch.first + len(lines) - 1}")
            lines = lines[:-1]
        # Empty cells seldom come alone, so after a batch with some, the next is filled in before it is tried.
        gappy = self._parse_gappy(lines, batch.first) if self._gappy else None
        whole = gappy or self._parse_clean(lines, batch.first)
        if whole is None and not self._gappy:
            whole = gappy = self._parse_gappy(lines, batch.first)
        self._gappy = gappy is not None
        if whole is None:
            pieces = [(lines[at : at + _PIECE_LINES], batch.first + at) for at in range(0, len(lines), _PIECE_LINES)]
            parts = [self._parse_clean(*piece) or self._parse_odd(*piece) for piece in pieces or [([], 0)]]
            joined = {column: np.concatenate([part[0][column] for part in parts]) for column in self._types}
            whole = joined, np.concatenate([part[1] for part in parts])
        cells, numbers = whole
        return Rows(np.column_stack([cells[column] for column in self._columns]), self._times(cells), numbers)

    def _times(self, cells: dict[int, np.ndarray]) -> Floats:
        if not self._time_columns:
            return np.zeros(len(cells[self._columns[0]]))
        times = cells[self._time_columns[0]]
        if len(self._time_columns) == 2:
            times = np.strings.add(np.strings.add(np.strings.strip(times), b" "), cells[self._time_columns[1]])
        return self._stamps.read(times) if self._stamps else np.ascontiguousarray(times)

    def _parse_clean(self, lines: list[str], first: int) -> _Cells | None:
        if not (self._plain and lines and lines[0].strip()):
            return None
        if self._commas:
            lines = "\n".join(lines).replace(",", ".").split("\n")
        numbers = np.arange(first, first + len(lines))
        if (matrix := self._decode_numbers(lines)) is not None:
            return {column: matrix[:, column] for column in self._types}, numbers
        delimiter = None if self._layout.delimiter == SPACES else self._layout.delimiter
        try:
            table = np.loadtxt(lines, self._dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        except ValueError:
            return None
        if len(table) != len(lines):
            filled = np.fromiter(map(bool, lines), bool, len(lines))
            if len(table) != filled.sum():
                return None
            self._tally.add_rows("rows without values skipped", numbers[~filled])
            numbers = numbers[filled]
        if _SUMMARY.match(lines[numbers[-1] - first].lstrip('" ')):
            return None
        return {column: table[str(column)] for column in self._types}, numbers

    def _decode_numbers(self, lines: list[str]) -> Floats | None:
        """Rows of bare numbers are JSON arrays but for the brackets, and msgspec reads those twice as fast."""
        if self._stamp_columns:
            return None
        text, mark, width = "],[".join(lines).replace("nan", "null"), self._layout.delimiter, self._width
        if mark != "," and text.count(",") >= len(lines):
            return None
        try:
            rows = self._decoder.decode(f"[[{text.replace(mark, ',')}]]")
        except msgspec.DecodeError:
            return None
        cells = np.fromiter(chain.from_iterable(rows), float, len(rows) * width)
        return cells.reshape(-1, width) if len(rows) == len(lines) else None

    def _parse_gappy(self, lines: list[str], first: int) -> _Cells | None:
        """Rows that are clean but for empty cells, as a sensor that is out leaves for hours on end."""
        mark = self._layout.delimiter
        # A line that starts with a digit is no comment, heading or total. A date with an empty clock is no "nan".
        if not (self._plain and lines and min(lines) >= "0" and max(lines)[0] <= "9") or self._stamp_columns[1:]:
            return None
        text = "\n".join([*lines, ""])
        filled = text.replace(mark + "\n", f"{mark}nan\n")
        for _ in range(2):  # the first pass fills every other cell of a run
            filled = filled.replace(mark + mark, f"{mark}nan{mark}")
        return None if mark == SPACES or filled == text else self._parse_clean(filled.split("\n")[:-1], first)

    def _parse_odd(self, lines: list[str], first: int) -> _Cells:
        width = len(self._layout.names)
        rows, numbers = [], []
        for number, line in enumerate(lines, first):
            row = split_cells(line, self._layout.delimiter)
            if len(row) > width and any(map(is_value, row[width:])):
                self._tally.add("rows with too many values, left blank", f"line {number}")
                row = []
            elif not (row and row[0][:1].isdigit()) and self._is_no_data(row, number):
                continue
            rows.append(row + [""] * (width - len(row)))
            numbers.append(number)
        cells: dict[int, np.ndarray] = {
            column: np.array([as_bytes(row[column]) for row in rows], dtype=self._types[column])
            for column in self._stamp_columns
        }
        for column in self._decimals:
            cells[column] = np.array(
                [self._number(row[column], column, at) for row, at in zip(rows, numbers, strict=True)]
            )
        return cells, np.array(numbers, dtype=int)

    def _is_no_data(self, row: Row, number: int) -> bool:
        if not any(row):
            self._tally.add("rows without values skipped", f"line {number}")
            return True
        lead = next(filter(None, row))
        comment = lead.startswith("#") and not re.fullmatch(r"#+|#[A-Z/0]+[!?]?", lead)
        if not (comment or _SUMMARY.match(lead)) and (any(map(is_value, row)) or all(map(is_missing, row))):
            return False
        cells = [row[column] for column in self._columns if column < len(row)]
        renames = any(name_key(cell) in self._name_keys or quantity(cell) == "pressure" for cell in cells)
        if renames and not comment and [row[0].lstrip("\ufeff"), *row[1:]] not in self._layout.headings:
            raise InputError(f"{self._name}: line {number} starts a table with other columns or units; split the file")
        self._tally.add("rows of text skipped", f"line {number}: {lead[:40]!r}")
        # Without times, a row of error words must keep its place, or the samples after it would move up.
        return bool(self._time_columns or comment or renames or _SUMMARY.match(lead) or not all(cells) or len(row) < 2)

    def _number(self, cell: str, column: int, line: int) -> float:
        decimal = self._decimals[column]
        if decimal in (".", UNPROVEN) and "_" not in cell:
            try:
                return float(cell)
            except ValueError:
                pass
        text, unit = split_unit(cell)
        scale = conversion(unit, self._layout.units[column] or "") if unit else (1.0, 0.0)
        try:
            value = parse_number(text, decimal) if scale else None
        except AmbiguousNumber as error:
            raise InputError(f"{self._name}: line {line}: {error}") from None
        if value is None and column in self._columns:
            self._tally.add("unreadable values left blank", f"line {line}: {cell[:40]!r}")
        return np.nan if value is None or scale is None else value * scale[0] + scale[1]

    def _is_cut(self, lines: list[str]) -> bool:
        """Whether a last line that has no end stops short. `30` cut from `300.25` would read as a pressure drop."""
        row = split_cells(lines[-1], self._layout.delimiter)
        before = [split_cells(line, self._layout.delimiter) for line in lines[-17:-1] if line.strip()]
        if not before or not any(row):
            return False
        if len(row) < min(map(len, before)) or lines[-1].count('"') % 2:
            return True
        last = len(row) - 1
        cells = [each[last] for each in before if last < len(each) and is_value(each[last])]
        if last not in self._types or not cells:
            return False
        if last in self._stamp_columns or not row[last].strip("-+"):
            return len(row[last]) < min(map(len, cells))
        if not (digits := _DIGITS.fullmatch(row[last])):
            return False
        usual = [[len(part or "") for part in match.groups()] for match in map(_DIGITS.fullmatch, cells) if match]
        whole, decimals, exponent = np.min(usual, axis=0) if usual else (0, 0, 0)
        if len(digits[2] or "") < decimals or len(digits[3] or "") < exponent:
            return True
        return digits[2] is None and len(digits[1]) < whole
