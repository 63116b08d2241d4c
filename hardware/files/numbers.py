"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from pipehark.hardware.stream import Floats
from pipehark.hardware.units import quantity, standard_unit

_MISSING = re.compile(
    r"|[-\u2013\u2014?*.]+|#.*|[-+]?(?:nan|inf|infinity|1\.#\w+)|n/?a|n\.a\."
    r"|null|none|nil|missing|bad|no data|err|error|ovf",
    re.IGNORECASE,
)
_PLAIN = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?", re.ASCII)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_WITH_UNIT = re.compile(r"(.*\d)\s?([^\W\d]\w{0,5})")
UNPROVEN = "?"  # no mark seen yet: a point will be a decimal one, and a comma must show that it is
_LONGEST = 64
# What loggers write for "no reading".
_SENTINELS = np.array([-999_999, -99_999, -32_768, -9999.99, -9999.9, -9999, -7999, -6999, -999.99, -999.9, -999.25,
                       -999, 6999, 7999, 9999, 9999.9, 9999.99, 32_767, 65_535, 99_999, 999_999])  # fmt: skip
_OVERRANGE = 1e30


class AmbiguousNumber(ValueError):
    """`1,234`, where nothing says whether the mark is a decimal one."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]!r} is ambiguous: its mark could be a decimal or a thousands separator; "
            "save the numbers with a decimal point and no thousands separator"
        )


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def split_unit(cell: str) -> tuple[str, str | None]:
    """`12.5 kPa` as its number and its unit; any other cell as it is."""
    match = _WITH_UNIT.fullmatch(cell) if cell[-1:].isalpha() and len(cell) <= _LONGEST else None
    if match and quantity(match[2]) and parse_number(match[1]) is not None:
        return match[1], standard_unit(match[2])
    return cell, None


def _tidy(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2013", "-")
    cell = cell.removeprefix("'")
    if cell.endswith("-"):
        return "-" + cell[:-1]
    return "-" + cell[1:-1] if cell.startswith("(") and cell.endswith(")") else cell


def parse_number(cell: str, decimal: str | None = ".") -> float | None:
    """A cell's value, NaN if it says there is none, None if it is no number. `decimal` settles `1,234`."""
    text = _tidy(cell) if len(cell) <= _LONGEST else ""
    if _EITHER.fullmatch(text):
        if decimal is None or (decimal == UNPROVEN and "," in text):
            raise AmbiguousNumber(cell)
        return float(text.replace(",", ".") if decimal in (text[-4], UNPROVEN) else text[:-4] + text[-3:])
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(text.replace(grouped[1], "").replace(",", "."))
    return math.nan if is_missing(cell) else None


def proven_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read only one way."""
    for text in (_tidy(cell) for cell in cells if "," in cell or "." in cell):
        if _EITHER.fullmatch(text):
            continue
        if _PLAIN.fullmatch(text):
            return "," if "," in text else "."
        if (grouped := _GROUPED.fullmatch(text)) and (grouped[2] or grouped[1] in ".,"):
            return grouped[2] or ("," if grouped[1] == "." else ".")
    return None


def column_decimal(cells: list[str], elsewhere: str | None, delimiter: str) -> str | None:
    """A column's decimal mark, given the one that other columns prove; None if it is open."""
    if proven := proven_decimal(cells):
        return proven
    if any("," in cell for cell in cells):
        return elsewhere or ("," if delimiter == ";" else None)
    if any("." in cell for cell in cells):
        return None if elsewhere == "," else "."
    return elsewhere or UNPROVEN


def blank_sentinels(values: Floats) -> Floats:
    """Set the codes for "no reading" to NaN in place, and return them.

    9999 is also a fair pressure in mbar, so a code counts only if no other value of its channel comes near it.
    """
    found = []
    for column in values.T:
        low, high = np.fmin.reduce(column, initial=np.inf), np.fmax.reduce(column, initial=-np.inf)
        codes = _SENTINELS[(low <= _SENTINELS) & (high >= _SENTINELS)]
        if not len(codes) and -_OVERRANGE < low <= high < _OVERRANGE:
            continue
        blank, coded = np.abs(column) >= _OVERRANGE, np.isin(column, codes)
        for code in np.unique(column[coded]):
            if not (np.abs(column[~coded] - code) < 0.01 * abs(code)).any():
                blank |= column == code
        found.append(column[blank])
        column[blank] = np.nan
    return np.concatenate(found) if found else np.empty(0)
