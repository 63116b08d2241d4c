"""Timestamps in their usual spellings, as seconds.

Stamps that differ only in their digits share a shape. Each shape is matched once, and its digits are then read
for all rows at once.
"""

import datetime
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pipehark.errors import InputError
from pipehark.hardware.stream import Floats

STAMP_CHARS = 48
DAY_S = 86_400
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2,
               "eest": 3, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}  # fmt: skip
_MONTH_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?"
_DATES = (
    r"(?P<y>0000)[-/.](?P<m>00?)[-/.](?P<d>00?)",
    r"(?P<y>0000)(?P<m>00)(?P<d>00)(?=[ t_-]00)",
    r"(?P<d>00?)\. ?(?P<m>00?)\. ?(?P<y>0000|00)",
    r"(?P<d>00?)(?P<open>[-/])(?P<m>00?)[-/](?P<y>0000|00)",
    rf"(?P<d>00?)\.?[- /]?{_MONTH_NAME}[- /,]*(?P<y>0000|00)",
    rf"{_MONTH_NAME}[- ](?P<d>00?),?[- ](?P<y>0000)",
    rf"(?P<y>0000)[- ]{_MONTH_NAME}[- ](?P<d>00?)",
)
_CLOCK = (
    r"(?P<H>00?)[:.-]?(?P<M>00)(?:[:.-]?(?P<S>00)(?:[.,:](?P<f>0+))?)? ?(?P<half>[ap](?=\.?m))?(?:\.?m\.?)?"
    r" ?(?P<zone>[a-z]{1,4})? ?(?:(?P<sign>[-+])(?P<zh>00?):?(?P<zm>00)?)?"
)
_PATTERNS = [
    *(re.compile(rf"(?:[a-z]{{3,9}},? )?{date}(?:(?:t|[ ,_:-]+){_CLOCK})?") for date in _DATES),
    re.compile(rf"(?P<y>0000)(?P<m>00)(?P<d>00)(?=000000(?!0)){_CLOCK}"),
    re.compile(rf"(?=00?:00:){_CLOCK}"),
    re.compile(r"(?:(?P<days>0{1,4})(?: days?,? |\.))?(?P<H>0{1,5}):(?P<M>00):(?P<S>00)(?:[.,](?P<f>0+))?"),
    re.compile(r"(?P<M>0{1,5}):(?P<S>00)(?:[.,](?P<f>0+))?"),
]
_TO_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
_FIELDS = ("d", "m", "y", "H", "M", "S", "f", "zh", "zm", "days")


@dataclass(frozen=True)
class _Shape:
    kind: str  # "date", "clock" (h:mm:ss) or "minutes" (mm:ss)
    weights: Floats  # (characters, fields): what each digit is worth
    parts: dict[str, str]


@lru_cache(maxsize=1024)
def _match(shape: bytes) -> _Shape | None:
    text = shape.decode("latin-1").lower()
    start = len(text) - len(text.lstrip(" "))
    match = next(filter(None, (pattern.fullmatch(text.rstrip(), start) for pattern in _PATTERNS)), None)
    if match is None:
        return None
    parts = {key: value for key, value in match.groupdict().items() if value}
    weights = np.zeros((len(text), len(_FIELDS)))
    for index, field in enumerate(_FIELDS):
        if field in parts:
            digits = len(parts[field])
            weights[slice(*match.span(field)), index] = 10.0 ** (np.arange(digits)[::-1] - digits * (field == "f"))
    return _Shape("date" if "y" in parts else "clock" if "H" in parts else "minutes", weights, parts)


def as_bytes(cell: str) -> bytes:
    return " ".join(cell.split()).encode("ascii", "replace")[:STAMP_CHARS]


def stamp_kind(cell: str) -> str | None:
    """Whether a cell is a "day", a "date" with a time, a "clock" time, "minutes" and seconds, or no timestamp."""
    shape = _match(as_bytes(cell).translate(_TO_SHAPE)) if 3 < len(cell) < STAMP_CHARS else None
    if shape is None:
        return None
    return "day" if shape.kind == "date" and "H" not in shape.parts else shape.kind


class StampReader:
    """Reads one column's stamps in order, as seconds from the first one's midnight. NaN is an unreadable stamp."""

    def __init__(self, name: str, kind: str) -> None:
        self._name, self.dated = name, kind in ("day", "date")
        self._wrap_s = {"clock": DAY_S, "minutes": 3600}.get(kind)
        self.zoned = False
        self._first_days: dict[str, int] = {}  # by each order of day, month and year that still fits
        self._day = 0
        self._last_s = np.nan

    @property
    def origins(self) -> list[datetime.date]:
        """The first stamp's date; several while the order of day and month is open."""
        return [datetime.date.fromordinal(day) for day in set(self._first_days.values())]

    def read(self, stamps: NDArray[np.bytes_]) -> Floats:
        width = max(1, int(np.strings.str_len(stamps).max(initial=0)))
        text = stamps.astype(f"S{width}").tobytes()
        shapes = np.frombuffer(text.translate(_TO_SHAPE), f"S{width}")
        characters = np.frombuffer(text, np.uint8).reshape(-1, width)
        if len(shapes) and shapes.tobytes() == shapes[:1].tobytes() * len(shapes):
            seconds, dates = self._read_shape(shapes[0], characters)
        else:
            seconds, dates = np.empty(len(shapes)), np.empty(len(shapes))
            order = np.argsort(shapes, kind="stable")
            kinds, starts = np.unique(shapes[order], return_index=True)
            for shape, rows in zip(kinds, np.split(order, starts[1:]), strict=False):
                seconds[rows], dates[rows] = self._read_shape(shape, characters[rows])
        good = ~np.isnan(seconds)
        if good.any():
            seconds[good] += self._days(dates[good]) * DAY_S if self.dated else self._wraps(seconds[good])
        return seconds

    def _read_shape(self, text: bytes, characters: NDArray[np.uint8]) -> tuple[Floats, Floats]:
        """Seconds into the day, and the date's three numbers packed in one: negative if their order is open."""
        shape = _match(bytes(text))
        if shape is None or (shape.kind == "date") != self.dated:
            return np.full(len(characters), np.nan), np.zeros(len(characters))
        digits = characters[:, : len(shape.weights)] - np.uint8(48)
        day, month, year, hour, minute, second, fraction, zone_h, zone_m, days = shape.weights.T @ digits.T
        parts = shape.parts
        if "half" in parts:
            hour = hour % 12 + 12 * (parts["half"] == "p")
        seconds = days * DAY_S + hour * 3600 + minute * 60 + second + fraction
        seconds[(second > 60) | ((minute > 59) & ("H" in parts)) | ((hour > 24) & self.dated)] = np.nan
        if "sign" in parts or parts.get("zone") in _ZONE_HOURS:
            self.zoned = True
            east_s = (zone_h * 3600 + zone_m * 60) * (-1 if parts.get("sign") == "-" else 1)
            seconds -= east_s if "sign" in parts else _ZONE_HOURS[parts["zone"]] * 3600
        if "name" in parts:
            month = month + _MONTHS.index(parts["name"]) + 1
        return seconds, (year * 10_000 + month * 100 + day) * (-1 if "open" in parts else 1)

    def _wraps(self, seconds: Floats) -> Floats:
        """A clock with no date starts again each day, or each hour if it shows only minutes."""
        wrap_s = self._wrap_s or DAY_S
        if np.isnan(self._last_s):
            self._last_s = seconds[0]
        steps = np.diff(seconds, prepend=self._last_s)
        wraps = self._day + np.cumsum((steps < -wrap_s / 2).astype(int) - (np.abs(steps - wrap_s) < 60))
        self._last_s, self._day = seconds[-1], wraps[-1]
        return wraps * wrap_s

    def _days(self, dates: Floats) -> Floats:
        starts = np.flatnonzero(np.diff(dates, prepend=np.nan))
        return np.repeat([self._day_of(int(date)) for date in dates[starts]], np.diff(starts, append=len(dates)))

    def _day_of(self, packed: int) -> float:
        """Days since the first date. 01/02/2024 needs no order until the date changes, and then midnight shows it."""
        a, b, c = abs(packed) % 100, abs(packed) // 100 % 100, abs(packed) // 10_000
        readings = {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
        ordinals = {order: _ordinal(*(date if packed < 0 else (c, b, a))) for order, date in readings.items()}
        self._first_days = self._first_days or {order: day for order, day in ordinals.items() if day}
        days = {order: ordinals[order] - first for order, first in self._first_days.items() if ordinals[order]}
        if not days:
            return np.nan
        if len(set(days.values())) > 1:
            days = {order: day for order, day in days.items() if abs(day - self._day) <= 1}
        if len(set(days.values())) != 1:
            raise InputError(
                f"{self._name}: the date {a:02}/{b:02}/{c:02} is ambiguous: nothing shows whether the day or the "
                "month comes first; write dates as YYYY-MM-DD"
            )
        self._first_days = {order: self._first_days[order] for order in days}
        self._day = next(iter(days.values()))
        return self._day


def _ordinal(year: int, month: int, day: int) -> int:
    try:
        return datetime.date(year + 2000 * (year < 100), month, day).toordinal()
    except ValueError:
        return 0
