"""Small side tables: labels, odometer readings, markers, lists of leaks."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from pipehark.errors import InputError
from pipehark.hardware.files import sheets
from pipehark.hardware.files.limits import MAX_HEADER_LINES, MAX_SIDE_TABLE_ROWS
from pipehark.hardware.files.numbers import AmbiguousNumber, column_decimal, parse_number, proven_decimal
from pipehark.hardware.files.text import DELIMITERS, open_file, read_lines, split_cells
from pipehark.hardware.units import name_key, quantity, quote_names

_FOOTERS = ("total", "totals", "sum")


def read_columns(path: str | os.PathLike[str], *, known: Sequence[str] = ()) -> dict[str, list[str]]:
    """Each column's trimmed cells, under its lower-case name. Columns of numbers come in a form that `float` reads.

    The header is the first row that has one of the `known` names, or else the first that is as full as most.
    """
    name = os.fspath(path)
    lines = _read_all(name)
    delimiter = _find_delimiter(lines[:MAX_HEADER_LINES])
    rows = [row for row in (split_cells(line, delimiter) for line in lines) if any(row)]
    if not rows:
        raise InputError(f"{name}: the file is empty")
    top = _find_header(rows[:MAX_HEADER_LINES], known)
    names, rows = [" ".join(cell.lstrip("#").split()).lower() for cell in rows[top]], rows[top + 1 :]
    if rows and _is_units_row(rows[0]):
        units = [cell.strip("[]()") for cell in rows.pop(0)] + [""] * len(names)
        names = [f"{each} [{unit}]" if quantity(unit) else each for each, unit in zip(names, units, strict=False)]
    rows = [row for row in rows if row[0].casefold().rstrip(":") not in _FOOTERS and not row[0].startswith("# ")]
    if twins := [each for each, count in Counter(names).items() if each and count > 1]:
        raise InputError(f"{name}: more than one column is called {quote_names(twins)}")
    if wide := next((row for row in rows if any(row[len(names) :])), None):
        raise InputError(f"{name}: the row {quote_names(wide)} has more cells than the header {quote_names(names)}")
    table = {each: [row[at] if at < len(row) else "" for row in rows] for at, each in enumerate(names) if each}
    elsewhere = next(filter(None, map(proven_decimal, table.values())), None)
    return {each: _plain_numbers(cells, elsewhere, delimiter, name) for each, cells in table.items()}


def _read_all(name: str) -> list[str]:
    lines: list[str] = []
    with open_file(name) as file:
        is_sheet = file.peek(4).startswith(sheets.MAGIC)
        for batch in sheets.read_sheet(file, name, []) if is_sheet else read_lines(file, name):
            lines += (line for line in batch.lines if line.strip() and not line.startswith(("```", "sep=")))
            if len(lines) > MAX_SIDE_TABLE_ROWS:
                raise InputError(f"{name}: has more than the limit of {MAX_SIDE_TABLE_ROWS} rows")
    return lines


def _find_delimiter(lines: list[str]) -> str:
    """The one that splits the most lines. One column of decimal commas has a header that no comma splits."""
    counts = {each: sum(len(split_cells(line, each)) > 1 for line in lines) for each in DELIMITERS}
    best = max(DELIMITERS, key=lambda each: counts[each] + (each != ",") * 0.3 * counts[each])
    one_column = best == "," and all("," not in line or parse_number(line.strip()) is not None for line in lines)
    return "\t" if one_column else best


def _find_header(rows: list[list[str]], known: Sequence[str]) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    named = [sum(name_key(cell.lstrip("#")) in known for cell in row) for row in rows]
    if max(named):
        return named.index(max(named))
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    numbered = next((at for at, row in enumerate(rows) if row[0] and parse_number(row[0]) is not None), 0)
    if numbered:  # the names are just above the first row of numbers
        return numbered - 1 - (numbered > 1 and _is_units_row(rows[numbered - 1]))
    fullest = filled.index(max(filled))
    if not any(parse_number(cell) is not None for cell in rows[fullest] if cell):
        return fullest
    return next(at for at, count in enumerate(filled) if count >= usual)


def _is_units_row(row: list[str]) -> bool:
    return all(quantity(cell) or re.fullmatch(r"[\[(].*[\])]|-?", cell) for cell in row)


def _plain_numbers(cells: list[str], elsewhere: str | None, delimiter: str, name: str) -> list[str]:
    if all(re.fullmatch(r"[-+.\w]*", cell, re.ASCII) and not cell.endswith("-") for cell in cells):
        return cells
    if any(parse_number(cell) is None for cell in cells):
        return cells
    decimal = column_decimal(cells, elsewhere, delimiter)
    try:
        return [cell and repr(parse_number(cell, decimal)).removesuffix(".0") for cell in cells]
    except AmbiguousNumber as error:
        raise InputError(f"{name}: {error}") from None
