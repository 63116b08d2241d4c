"""Find the table in a file's first lines: its separator, names, units, and the row where values begin."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import zip_longest

from pipehark.errors import InputError
from pipehark.hardware.files.limits import MAX_COLUMNS
from pipehark.hardware.files.numbers import is_missing, parse_number, split_unit
from pipehark.hardware.files.stamps import stamp_kind
from pipehark.hardware.files.text import DELIMITERS, SPACES, split_cells
from pipehark.hardware.units import quantity, split_name, standard_unit

Row = list[str]
_ROWS_JUDGED = 24
_UNIT_LIKE = re.compile(r"[\[(].*[\])]|\S{1,6}/\S{1,6}|%|°.|units?|(?:hh:)?mm:ss\S*|yyyy.*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`kinds` says what each column holds: "number", a kind of timestamp, "text", or None for nothing."""

    delimiter: str
    names: list[str]
    units: list[str | None]
    kinds: list[str | None]
    headings: list[Row]  # the rows of names and units, as written; none if the file has no header
    preamble: list[str]
    first_row: int
    sample: list[Row]

    @cached_property
    def columns(self) -> list[list[str]]:
        """Each column's first cells that hold anything, less any unit written in them."""
        columns = list(zip_longest(*self.sample, fillvalue=""))[: len(self.names)]
        columns += [()] * (len(self.names) - len(columns))
        return [[split_unit(cell)[0] if cell[-1] > "9" else cell for cell in cells if cell] for cells in columns]


@lru_cache(maxsize=4096)
def cell_kind(cell: str) -> str | None:
    if is_missing(cell):
        return None
    if re.fullmatch(r"20\d\d[01]\d[0-3]\d[0-2]\d{5}(?:\.\d+)?", cell, re.ASCII):
        return "date"
    return "number" if parse_number(split_unit(cell)[0]) is not None else stamp_kind(cell) or "text"


def is_value(cell: str) -> bool:
    return cell_kind(cell) not in (None, "text")


def find_layout(lines: list[str], name: str) -> Layout:
    filled = [index for index, line in enumerate(lines) if line.strip(' \t,;|"')]
    if not filled:
        raise InputError(f"{name}: the file is empty")
    # The last lines are the likeliest to be data, however long the preamble.
    judged = filled[-_ROWS_JUDGED:] if len(filled) > 2 * _ROWS_JUDGED else filled[len(filled) // 2 :]
    problem = None
    for delimiter in (*DELIMITERS, SPACES, "\0"):  # no line holds the last, so it gives one column
        rows = [split_cells(lines[index], delimiter) for index in judged]
        values = 2 if delimiter == SPACES else 1  # a space also parts a number from its unit
        fitting = [row for row in rows if (len(row) > 1 or delimiter == "\0") and sum(map(is_value, row)) >= values]
        if not fitting or 3 * len(fitting) < len(rows):
            continue
        if max(map(len, fitting)) > MAX_COLUMNS:
            raise InputError(f"{name}: has more than the limit of {MAX_COLUMNS} columns")
        layout = _read_header(lines, filled, delimiter, _column_kinds(fitting))
        if isinstance(layout, Layout):
            return layout
        problem = problem or layout
    example = f"line {filled[-1] + 1} reads {lines[filled[-1]][:60]!r}"
    raise InputError(f"{name}: {problem or f'no rows of numbers found; {example}'}")


def _column_kinds(rows: list[Row]) -> list[str | None]:
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0] if len(rows) > 2 else max(map(len, rows))
    kinds: list[str | None] = []
    for column in range(width):
        counts = Counter(filter(None, (cell_kind(row[column]) for row in rows if column < len(row))))
        kinds.append(max(counts, key=lambda kind: (counts[kind], kind != "text"), default=None))
    return kinds


def _read_header(lines: list[str], filled: list[int], delimiter: str, kinds: list[str | None]) -> Layout | str:
    """The layout, or why this delimiter gives none."""
    valued = [column for column, kind in enumerate(kinds) if kind not in (None, "text")]

    def kinds_in(index: int) -> list[str | None]:
        row = split_cells(lines[index], delimiter)
        return [cell_kind(row[column]) if column < len(row) else None for column in valued]

    def starts_data(place: int) -> bool:
        found = kinds_in(filled[place])
        values = len(found) - found.count(None) - found.count("text")
        under_names = place > 0 and len(found) > 1 and set(kinds_in(filled[place - 1])) == {"text"}
        if not values or (not under_names and (found[0] == "text" or values < found.count("text"))):
            return False
        # A date or a serial number in the preamble is followed by the names.
        following = filled[place + 1 : place + 6] if values < len(found) or len(found) == 1 else []
        named = [set(kinds_in(index)) == {"text"} for index in following]
        return not any(named) or (len(found) == 1 and place > 0 and not named[0])

    numbered = len(filled) > 1 and _numbers_columns(*(split_cells(lines[index], delimiter) for index in filled[:2]))
    start = next((place for place in range(numbered, len(filled)) if starts_data(place)), None)
    if start is None:
        return "no rows of numbers found"
    # Rows in which every sensor says "NaN" are data.
    while start and all(map(is_missing, split_cells(lines[filled[start - 1]], delimiter))):
        if lines[filled[start - 1]].startswith(("# ", "--")):
            break
        start -= 1
    above = [_heading_cells(lines[index], delimiter, kinds) for index in filled[:start]]
    above = [row for row in above if not all(map(is_missing, row))]
    remarks = 0  # such as `[Data]`, between the names and the values
    while remarks < len(above) - 1 and len(above[-1 - remarks]) == 1 and len(valued) > 1:
        remarks += 1
    if remarks and len(above[-1 - remarks]) == len(kinds) and lines[filled[start - 1]].startswith(("#", "[", "<")):
        above = above[:-remarks]
    names, units, used = _pick_headings(above, len(kinds))
    if above and (len(names) <= valued[-1] or (delimiter == SPACES and len(names) > len(kinds))):
        if not lines[filled[start - 1]].startswith("#") and not re.search("[:=]", lines[filled[start - 1]]):
            hint = "do names hold spaces?" if delimiter == SPACES else "is the decimal mark also the separator?"
            return f"line {filled[start] + 1} has {valued[-1] + 1} values under {len(names)} names; {hint}"
        names, units, used = [], [], 0
    width = max(len(kinds), len(names))
    if width > MAX_COLUMNS:
        return f"has more than the limit of {MAX_COLUMNS} columns"
    split = [split_name(cell) for cell in _padded(names, width)]
    sample = [split_cells(lines[index], delimiter) for index in filled[start:]]
    # The rows that were judged may include some above the table.
    kinds = [kind if any(any(row[at : at + 1]) for row in sample) else None for at, kind in enumerate(kinds)]
    in_cells = [split_unit(cell)[1] for cell in _padded(sample[len(sample) // 2], width)]
    places = zip(map(standard_unit, _padded(units, width)), (unit for _, unit in split), in_cells, strict=True)
    return Layout(
        delimiter,
        [name for name, _ in split],
        [next(filter(None, each), None) for each in places],
        kinds + [None] * (width - len(kinds)),
        above[len(above) - used :],
        [lines[index] for index in filled[: max(0, start - used)]],
        filled[start],
        sample,
    )


def _numbers_columns(first: Row, second: Row) -> bool:
    """Whether a first row is names such as `0,1,2`, which pandas writes for columns that have none."""
    names = first[1:] if first[:1] == [""] else first
    counts = any(names == [str(start + at) for at in range(len(names))] for start in (0, 1))
    return counts and len(first) == len(second) > 1 and not any(map(str.isdigit, second[-len(names) :]))


def _heading_cells(line: str, delimiter: str, kinds: list[str | None]) -> Row:
    if not line.startswith("#" + delimiter) or delimiter == SPACES:
        line = line.lstrip("#% ")
    if delimiter != SPACES:
        return split_cells(line, delimiter)
    cells = re.split(r"\s{2,}", line.strip())
    if len(cells) != len(kinds):
        cells = split_cells(re.sub(r"(?<=[^\s\])]) (?=[\[(])", "", line), SPACES)
    # One name stands over a date and a time that a space parts.
    return ["date", *cells] if kinds[0] == "day" and len(cells) == len(kinds) - 1 else cells


def _padded(row: Row, width: int) -> Row:
    return row[:width] + [""] * (width - len(row))


def _pick_headings(above: list[Row], width: int) -> tuple[Row, Row, int]:
    """The names, the units, and how many of the rows above the data they take up."""
    if not above:
        return [], [], 0
    if above[0][0] == "TOA5" and len(above) > 2:
        return above[1], above[2], len(above) - 1
    names, units, used = above[-1], [], 1
    if len(above) > 1 and len(above[-2]) >= min(width, 2) and _are_units(names, above[-2]):
        names, units, used = above[-2], above[-1], 2
    written = [name for name in names if name]
    if len(above) > used and len(set(written)) < len(written) and sum(map(bool, above[-used - 1])) > 1:
        group, full = "", []
        for heading, name in zip(_padded(above[-used - 1], len(names)), names, strict=True):
            group = heading or group
            full.append(f"{group} {name}".strip() if name and written.count(name) > 1 else name)
        names, used = full, used + 1
    return names, units, used


def _are_units(row: Row, names: Row) -> bool:
    written = [cell for cell in row if cell]
    known = [cell for cell in written if quantity(cell) or _UNIT_LIKE.fullmatch(cell)]
    all_named = all(name for cell, name in zip(row, _padded(names, len(row)), strict=True) if cell)
    return all_named and (3 * len(known) >= len(written) or any(quantity(cell) == "pressure" for cell in written))
